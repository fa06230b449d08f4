"""Other boxes, and images that need a transform."""

from tests.helpers import corners, write_table

CHANGING = {
    "against": ("second.csv", {"against": "first.csv", "where": "roicrop_iou>0.9"}),
}


def write_inputs(folder):
    write_table(folder / "first.csv", corners(2, 2, 1, 11, 12, 9))
    write_table(folder / "second.csv", corners(4, 3, 2, 9, 9, 4))
