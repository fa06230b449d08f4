"""The steps of planning that only some runs need.

Imports are most of a short run, so each step is imported on first use, as `features.join_table`.
List a new one twice: in the table, and among the imports that give mypy its type.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from roicrop.planning.against.comparing import compare as compare
    from roicrop.planning.against.comparing import read_against as read_against
    from roicrop.planning.given_boxes.drawn_on import attach_drawn_on as attach_drawn_on
    from roicrop.planning.given_boxes.drawn_on import place_drawn_on as place_drawn_on
    from roicrop.planning.given_boxes.foreground import foreground_boxes as foreground_boxes
    from roicrop.planning.given_boxes.later_where import apply_untested as apply_untested
    from roicrop.planning.joining.join import join_table as join_table
    from roicrop.planning.more_rows.adding import with_more_rows as with_more_rows
    from roicrop.planning.more_rows.dropped_regions import (
        with_dropped_regions as with_dropped_regions,
    )
    from roicrop.planning.more_rows.negatives import with_negatives as with_negatives
    from roicrop.planning.more_rows.patients import folds_of as folds_of
    from roicrop.planning.more_rows.patients import group_column as group_column
    from roicrop.planning.more_rows.patients import patients_of as patients_of
    from roicrop.planning.more_rows.tiles import as_tiles as as_tiles
    from roicrop.planning.other_images.label_checks import check_labels as check_labels
    from roicrop.planning.other_images.open_other import coverage_warnings as coverage_warnings
    from roicrop.planning.other_images.open_other import open_other as open_other
    from roicrop.planning.randomness.anywhere_rows import with_rows_anywhere as with_rows_anywhere
    from roicrop.planning.randomness.centers import anchors_of as anchors_of
    from roicrop.planning.randomness.copies import drawn_frames as drawn_frames
    from roicrop.planning.slices.gaps import mostly_in_gaps as mostly_in_gaps
    from roicrop.planning.slices.groups import slice_group_of_rows as slice_group_of_rows
    from roicrop.planning.slices.order import order_slices as order_slices
    from roicrop.planning.slices.order import slices_by_uid as slices_by_uid
    from roicrop.regions.labels import left_out_warning as left_out_warning
    from roicrop.regions.labels import read_label_names as read_label_names
    from roicrop.regions.labels import require_names as require_names
    from roicrop.regions.mask_finder import MaskFinder as MaskFinder
    from roicrop.volumes.cache import Cache as Cache
    from roicrop.volumes.transforms.finder import TransformFinder as TransformFinder

_MODULES = {
    "compare": "roicrop.planning.against.comparing",
    "read_against": "roicrop.planning.against.comparing",
    "attach_drawn_on": "roicrop.planning.given_boxes.drawn_on",
    "place_drawn_on": "roicrop.planning.given_boxes.drawn_on",
    "foreground_boxes": "roicrop.planning.given_boxes.foreground",
    "apply_untested": "roicrop.planning.given_boxes.later_where",
    "join_table": "roicrop.planning.joining.join",
    "with_more_rows": "roicrop.planning.more_rows.adding",
    "with_dropped_regions": "roicrop.planning.more_rows.dropped_regions",
    "with_negatives": "roicrop.planning.more_rows.negatives",
    "folds_of": "roicrop.planning.more_rows.patients",
    "group_column": "roicrop.planning.more_rows.patients",
    "patients_of": "roicrop.planning.more_rows.patients",
    "as_tiles": "roicrop.planning.more_rows.tiles",
    "check_labels": "roicrop.planning.other_images.label_checks",
    "coverage_warnings": "roicrop.planning.other_images.open_other",
    "open_other": "roicrop.planning.other_images.open_other",
    "with_rows_anywhere": "roicrop.planning.randomness.anywhere_rows",
    "anchors_of": "roicrop.planning.randomness.centers",
    "drawn_frames": "roicrop.planning.randomness.copies",
    "mostly_in_gaps": "roicrop.planning.slices.gaps",
    "slice_group_of_rows": "roicrop.planning.slices.groups",
    "order_slices": "roicrop.planning.slices.order",
    "slices_by_uid": "roicrop.planning.slices.order",
    "left_out_warning": "roicrop.regions.labels",
    "read_label_names": "roicrop.regions.labels",
    "require_names": "roicrop.regions.labels",
    "MaskFinder": "roicrop.regions.mask_finder",
    "Cache": "roicrop.volumes.cache",
    "TransformFinder": "roicrop.volumes.transforms.finder",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)
