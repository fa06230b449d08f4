"""Real regions' boxes, and box files with mistakes planted in them. Nothing here uses roicrop."""

import csv
import json
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product
from pathlib import Path

import nibabel as nib
import numpy as np
import SimpleITK as sitk
from scipy import ndimage

RAS = np.diag([-1.0, -1, 1, 1])
CORNERS = ("x1", "y1", "z1", "x2", "y2", "z2")

# What each mistake changes in `Planting`. Two that change the same thing make no pair.
MISTAKES = {
    "LPS called RAS": {"spaces": ("lps", "ras")},
    "RAS called LPS": {"spaces": ("ras", "lps")},
    "mm called voxels": {"spaces": ("lps", "voxel")},
    "voxels called mm": {"spaces": ("voxel", "lps")},
    "fractions called voxels": {"spaces": ("normalized", "voxel")},
    "x and y swapped": {"axes": (1, 0, 2)},
    "x and z swapped": {"axes": (2, 1, 0)},
    "y and z swapped": {"axes": (0, 2, 1)},
    "corner and size called corners": {"form": "corner"},
    "centre and size called corners": {"form": "centre"},
    "corners called corner and size": {"form": "named size"},
    "MONAI's xxyyzz called xyzxyz": {"form": "monai", "axes": (0, 1, 2)},
    "x mirrored": {"mirror": "x"},
    "y mirrored": {"mirror": "y"},
    "z mirrored": {"mirror": "z"},
    "x and y mirrored": {"mirror": "xy"},
    "counted from 1": {"one_based": True},
    "last voxel included": {"inclusive": True},
    "drawn on a finer copy": {"copy": "finer"},
    "drawn on a coarser copy": {"copy": "coarser"},
}


@dataclass(frozen=True)
class Planting:
    """How a box file is written."""

    names: tuple[str, ...] = ()
    spaces: tuple[str, str] = ("voxel", "voxel")  # the true one, and the one that it claims
    axes: tuple[int, int, int] = (0, 1, 2)
    form: str = "corners"
    mirror: str = ""
    one_based: bool = False
    inclusive: bool = False
    copy: str | None = None

    @property
    def is_possible(self):
        if self.inclusive and self.form in ("corner", "centre"):
            return False
        if self.one_based or self.inclusive or self.copy:
            return self.spaces[0] == "voxel"
        return not self.mirror or self.spaces[0] in ("voxel", "normalized")


def plantings(count):
    """Return every way of making this many of the mistakes at once."""
    found = []
    for names in combinations(MISTAKES, count):
        changes = [change for name in names for change in MISTAKES[name].items()]
        if len(dict(changes)) == len(changes):
            found.append(Planting(names, **dict(changes)))
    return [one for one in found if one.is_possible]


def apply(affine, points):
    return points @ affine[:3, :3].T + affine[:3, 3]


@dataclass(frozen=True, eq=False)
class Labels:
    """A label map [x, y, z], and the map from its indices to LPS mm."""

    array: np.ndarray
    lps: np.ndarray

    @cached_property
    def blocks(self):
        return {n: block for n, block in enumerate(ndimage.find_objects(self.array), 1) if block}

    def ends(self, number):
        """Return the region's low and high voxel edges."""
        return np.array([(side.start, side.stop) for side in self.blocks[number]], float).T

    def in_mm(self, ends):
        """Return the centres and sides of boxes with these (N, 2, 3) voxel edges."""
        spacing = np.linalg.norm(self.lps[:3, :3], axis=0)
        return apply(self.lps, ends.mean(axis=1) - 0.5), np.ptp(ends, axis=1) * spacing

    @cached_property
    def ends_mm(self):
        found, half = {}, np.abs(self.lps[:3, :3]).sum(axis=1) / 2
        for number, block in self.blocks.items():
            points = apply(
                self.lps, np.argwhere(self.array[block] == number) + self.ends(number)[0]
            )
            found[number] = np.array([points.min(axis=0) - half, points.max(axis=0) + half])
        return found

    def resampled(self, shape, to_own):
        """Return the nearest labels on a grid whose indices `to_own` scales and shifts to these."""
        picks = [
            np.floor(np.arange(side) * to_own[n, n] + to_own[n, 3] + 0.5)
            .astype(int)
            .clip(0, own - 1)
            for n, (side, own) in enumerate(zip(shape, self.array.shape, strict=True))
        ]
        return Labels(self.array[np.ix_(*picks)], self.lps @ to_own)

    @cached_property
    def finer(self):
        """Half the spacing and the same first voxel centre, as SimpleITK's users make it."""
        return self.resampled(2 * np.array(self.array.shape), np.diag([0.5, 0.5, 0.5, 1]))

    @cached_property
    def coarser(self):
        """About two thirds of the voxels over the same extent, as resizing an array makes it."""
        shape = np.rint(np.array(self.array.shape) * (0.6, 0.7, 0.65)).astype(int)
        to_own = np.diag([*(self.array.shape / shape), 1])
        to_own[:3, 3] = (np.diag(to_own)[:3] - 1) / 2
        return self.resampled(shape, to_own)

    def save_header(self, path):
        if not path.exists():
            nib.save(nib.Nifti1Image(np.zeros(self.array.shape, np.uint8), RAS @ self.lps), path)
        return path


def read_labels(volume, mask):
    """Return the mask on the voxels of the volume, whose rows it may store in another order."""
    image = nib.load(mask)
    own = Labels(np.asarray(image.dataobj).astype(np.uint8), RAS @ image.affine)
    if not volume.is_dir():
        return own
    scan = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(volume)))
    lps = np.eye(4)
    lps[:3, :3] = np.reshape(scan.GetDirection(), (3, 3)) * scan.GetSpacing()
    lps[:3, 3] = scan.GetOrigin()
    return replace(own.resampled(scan.GetSize(), np.linalg.solve(own.lps, lps)), lps=lps)


@dataclass(frozen=True)
class BoxFile:
    """A file, the options that its user believes in, and where its boxes truly lie."""

    path: Path
    options: list[str]
    centers_mm: np.ndarray
    sides_mm: np.ndarray
    # The centres and sides of the regions themselves, for boxes that were drawn on a copy.
    regions_mm: tuple[np.ndarray, np.ndarray] | None


def write_boxes(folder, labels, numbers, planting, *, labelled, loosen=lambda ends: ends):
    """Write the boxes of these regions. `loosen` changes their (N, 2, 3) ends, in voxels."""
    original, labels = labels, getattr(labels, planting.copy) if planting.copy else labels
    numbers = [number for number in numbers if number in labels.blocks]
    tight = np.array([labels.ends(number) for number in numbers])
    ends, (space, claimed) = loosen(tight), planting.spaces
    if space in ("lps", "ras"):
        # Each end moves as far along the scanner's nearest axis as it did along the volume's.
        steps = labels.lps[:3, :3] * (
            np.abs(labels.lps[:3, :3]) == np.abs(labels.lps[:3, :3]).max(0)
        )
        moves = (ends - tight) @ steps.T
        moves = np.where(steps.sum(axis=1) < 0, moves[:, ::-1], moves)
        ends = np.array([labels.ends_mm[number] for number in numbers]) + moves
        centers_mm, sides_mm = ends.mean(axis=1), np.ptp(ends, axis=1)
        ends = np.sort(ends * np.diag(RAS)[:3], axis=1) if space == "ras" else ends
    else:
        centers_mm, sides_mm = labels.in_mm(ends)
        mirrored = [axis in planting.mirror for axis in "xyz"]
        ends = np.where(mirrored, labels.array.shape - ends[:, ::-1], ends)
        ends = ends + planting.one_based - np.array([[0], [planting.inclusive]])
        ends = ends / labels.array.shape if space == "normalized" else ends

    path, options = _write(
        folder, ends[:, :, planting.axes], numbers if labelled else None, planting
    )
    regions_mm = original.in_mm(np.array([original.ends(n) for n in numbers]))
    options = ["--space", claimed, *options]
    return BoxFile(path, options, centers_mm, sides_mm, regions_mm if planting.copy else None)


def _write(folder, ends, numbers, planting):
    low, high = ends[:, 0], ends[:, 1]
    if planting.form == "monai":
        case = {"image": "", "box": ends.swapaxes(1, 2).reshape(-1, 6).tolist()}
        case |= {"label": numbers} if numbers else {}
        (folder / "boxes.json").write_text(json.dumps({"training": [case]}))
        return folder / "boxes.json", ["--layout", "xyzxyz"]
    forms = {"corner": (low, high - low), "centre": ((low + high) / 2, high - low)}
    rows = np.hstack(forms.get(planting.form, (low, high))).tolist()
    header = (
        (*CORNERS[:3], "width", "height", "depth") if planting.form == "named size" else CORNERS
    )
    if numbers:
        header, rows = (*header, "label"), [[*r, n] for r, n in zip(rows, numbers, strict=True)]
    with (folder / "boxes.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return folder / "boxes.csv", []


def loose_styles(rng, shape):
    """Return ways in which right boxes differ from tight ones, by name."""
    outward = np.array([[-1], [1]])

    def kept_whole(ends):
        """A box keeps at least a voxel, and some of it stays in the volume."""
        low = np.minimum(ends[:, 0], np.array(shape) - 1)
        return np.stack([low, np.maximum(ends[:, 1], np.maximum(low, 0) + 1)], axis=1)

    def sides(ends):
        return np.ptp(ends, axis=1, keepdims=True)

    styles = {"tight": lambda ends: ends}
    for low, high in [(1, 1), (3, 3), (10, 10), (0, 1), (1, 0), (0, 2), (1, 3), (5, 0)]:
        styles[f"padded by {low} and {high}"] = lambda ends, by=((-low,), (high,)): ends + by
    for spread, rounded in product((0.5, 1, 2), (np.rint, np.array)):
        name = f"ends jittered by {spread}" + ", rounded" * (rounded is np.rint)
        styles[name] = lambda e, s=spread, r=rounded: kept_whole(r(rng.normal(e, s)))
    return styles | {
        "padded by 5, within the volume": lambda ends: (ends + 5 * outward).clip(0, shape),
        "padded by 20%": lambda ends: ends + sides(ends) * 0.2 * outward,
        "padded at random": lambda ends: ends + rng.integers(0, 6, ends.shape) * outward,
        "cubes": lambda e: (
            e.mean(axis=1, keepdims=True) + sides(e).max(2, keepdims=True) / 2 * outward
        ),
        "shrunk by 10%": lambda ends: ends - sides(ends) * 0.05 * outward,
        "ends jittered by 10%": lambda ends: kept_whole(rng.normal(ends, sides(ends) / 10)),
        "padded by 0 and 4, jittered": lambda ends: kept_whole(
            rng.normal(np.add(ends, [[0], [4]]))
        ),
        "moved by 1": lambda ends: kept_whole(ends + rng.normal(0, 1, (len(ends), 1, 3))),
    }
