"""What `--suv` needs of a run."""

from roicrop.errors import OptionError, VolumeError
from roicrop.options.image_options import MAIN, MASK
from roicrop.planning.matching import Group
from roicrop.planning.plan import Plan
from roicrop.volumes.formats.dicom.file_records import PET_MODALITY


def require_pet(plan: Plan) -> None:
    """Refuse a run that `--suv` would leave as it is. Headers are read only up to the first PET."""
    groups = plan.matches.groups
    names = [image.name for image in plan.options.images if image.name != MASK]
    first_error = None
    for group in groups:
        for name in names:
            try:
                if _is_pet(plan, group, name):
                    return
            except VolumeError as error:
                first_error = first_error or error
    if not groups:  # every row has failed or is skipped, and says why
        return
    lead = "--suv finds no DICOM PET among the run's images."
    if first_error:
        raise OptionError(f"{lead} {first_error.message}", first_error.hint)
    raise OptionError(
        lead, "Pick the PET with --modality PT, or add it with --with. Only DICOM has the tags."
    )


def _is_pet(plan: Plan, group: Group, name: str) -> bool:
    source = group.source if name == MAIN else plan.partner(group, name)
    series = source.dicom_series()
    return series is not None and series.modality.upper() == PET_MODALITY
