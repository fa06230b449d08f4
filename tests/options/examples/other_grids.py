"""Other boxes, and images that need a transform."""

import SimpleITK as sitk

from tests.helpers import corners, write_table

CHANGING = {
    "against": ("second.csv", {"against": "first.csv", "where": "roicrop_iou>0.9"}),
    "transform": ({"b": "shift.tfm"}, {"with_": {"b": "oblique.nii"}}),
}


def write_inputs(folder):
    sitk.WriteTransform(sitk.TranslationTransform(3, (1, 2, 3)), folder / "shift.tfm")
    write_table(folder / "first.csv", corners(2, 2, 1, 11, 12, 9))
    write_table(folder / "second.csv", corners(4, 3, 2, 9, 9, 4))
