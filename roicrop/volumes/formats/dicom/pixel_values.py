"""From stored values to real ones: the rescale, the real world value mapping, and padding."""

from roicrop.volumes.formats.dicom.file_records import ImageFile, Slice
from roicrop.volumes.formats.dicom.tags import Dataset, Tags, UnusableError

NOT_MAPPED = (
    "its real world value mapping is not one linear scale for every slice, and was not applied"
)

_IDENTITY = (1.0, 0.0)


def scale_of(tags: Tags, warnings: set[str]) -> tuple[float, float, tuple[float, float] | None]:
    """Return the rescale's slope and intercept, and a mapping that takes their place."""
    (slope,) = tags.numbers("RescaleSlope", 1) or [1.0]
    (intercept,) = tags.numbers("RescaleIntercept", 1) or [0.0]
    if slope == 0:
        raise UnusableError("its RescaleSlope is 0")
    if (slope, intercept) != _IDENTITY:
        return slope, intercept, None
    mappings = {_linear(Tags(item)) for item in tags.items("RealWorldValueMappingSequence")}
    if None in mappings or len(mappings) > 1:
        warnings.add(NOT_MAPPED)
        return slope, intercept, None
    return slope, intercept, next(iter(mappings), None)


def _linear(item: Tags) -> tuple[float, float] | None:
    """Return None for a lookup table, which states no slope."""
    slope = item.number("RealWorldValueSlope")
    return (slope, item.number("RealWorldValueIntercept") or 0.0) if slope else None


def with_mappings(stack: list[list[Slice]]) -> tuple[list[list[Slice]] | None, tuple[str, ...]]:
    """Return the stack with its mappings as its rescale, or None if that changes nothing.

    A channel is mapped whole or not at all, since its slices would otherwise differ in unit.
    """
    if all(image.mapping in (None, _IDENTITY) for group in stack for image in group):
        return None, ()
    channels, warnings, changed = [], set(), False
    for channel in map(list, zip(*stack, strict=True)):
        mappings = [image.mapping for image in channel if image.mapping]
        if set(mappings) <= {_IDENTITY}:
            channels.append(channel)
        elif len(mappings) < len(channel):
            channels.append(channel)
            warnings.add(NOT_MAPPED)
        else:
            pairs = zip(channel, mappings, strict=True)
            channels.append([image._replace(slope=a, intercept=b) for image, (a, b) in pairs])
            changed = True
    return list(map(list, zip(*channels, strict=True))) if changed else None, tuple(warnings)


def padding_of(dataset: Dataset) -> int | None:
    """Writers mix up the tag's signed and unsigned types, so the pixels' own sign decides."""
    if (value := Tags(dataset).number("PixelPaddingValue")) is None:
        return None
    word = int(value) % 2**16
    return word - 2**16 if dataset.get("PixelRepresentation") == 1 and word >= 2**15 else word


def padding_warning(file: ImageFile, image: Slice) -> tuple[str, ...]:
    """Outside CT, a padding of 0 is just the background."""
    if file.padding is None or (file.padding == 0 and file.series.modality != "CT"):
        return ()
    value = file.padding * image.slope + image.intercept
    return (
        f"pixels outside the field of view hold the padding value {value:g} (stored as "
        f"{file.padding}), which blends into the rim and counts in --normalize unless --clip "
        "bounds it",
    )
