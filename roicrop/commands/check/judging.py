"""Which region of the mask each box should hold, and whether another reading fits better."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from roicrop.commands.check.survey import VOLUMES_DIAGNOSED, Survey, labelled_of
from roicrop.diagnosis.extents import Targets, ends_of
from roicrop.diagnosis.fitting import ByMask, diagnose, spread
from roicrop.diagnosis.hints import Diagnosis
from roicrop.diagnosis.hugging import Hugging, diagnose_by_targets
from roicrop.diagnosis.labelled import ANY, Labelled
from roicrop.diagnosis.row_labels import Looks, label_numbers, looks_of
from roicrop.diagnosis.trial import Case
from roicrop.errors import VolumeError
from roicrop.geometry.arrays import Bools, Ints
from roicrop.options.against_options import IOU
from roicrop.options.image_options import MASK
from roicrop.planning.matching import Group
from roicrop.planning.volume_plan import plan_volume

# A few misfits among many boxes are no sign of a wrong convention.
_MISFITS_TO_DIAGNOSE = 0.05
# A column that could hold classes is taken for regions if this many boxes lie on theirs.
_AGREEING = 0.9
# Among dozens of readings, one puts fewer boxes than this on their regions by chance.
_BEYOND_CHANCE = 4
# Each box of a volume is tried with each of `--against`, under hundreds of readings.
_MAX_BOXES_COMPARED = 1000


@dataclass(frozen=True)
class Judgement:
    """`label_doubted` says that the mask has numbers of `label`, which was taken for a class."""

    diagnosis: Diagnosis | None
    label_doubted: bool = False
    hugging: Hugging | None = None


def judge(survey: Survey) -> Judgement:
    """Settle the survey's `region` and `labelled`, and look for a better way to read the boxes.

    The strongest evidence counts: that boxes hug their targets, then that they hold some of the
    mask, and last that they fit their volumes.
    """
    has_mask = any(image.name == MASK for image in survey.plan.options.images)
    by_number = _label_numbers_regions(survey) if has_mask else False
    hugging = _by_hugging(survey, by_number=bool(by_number))
    diagnosis = hugging.diagnosis if hugging else None
    settled = bool(hugging and hugging.is_settled)
    if by_number is None:
        by_number, diagnosis = _numbers_borne_out(survey, hugging if settled else None)

    offered = survey.candidate != ANY
    own = offered & (survey.named | by_number)
    survey.region[own], survey.labelled[own] = survey.candidate[own], survey.on_candidate[own]
    if not settled:
        if has_mask and _many_misfit(survey, survey.fits & (survey.labelled > 0)):
            diagnosis = diagnosis or _by_mask(survey, by_number=by_number)
        diagnosis = diagnosis or _by_volumes(survey)
    return Judgement(diagnosis, bool((offered & ~own).any()), hugging)


def _label_numbers_regions(survey: Survey) -> bool | None:
    """Return whether `label` holds the mask's numbers, or None if only a diagnosis can tell."""
    numbers = label_numbers(survey.plan.table)
    looks = looks_of([numbers[rows] for rows in _boxes_by_volume(survey)])
    asked = (numbers > 0) & ~survey.named & survey.mask_read & survey.leads
    if looks is Looks.CLASSES or (survey.named.any() and not asked.any()):
        return False
    count, in_mask = int(asked.sum()), int((survey.candidate[asked] != ANY).sum())
    # Regions that go by other names than the mask's were numbered by someone else.
    if looks is Looks.REGIONS and 2 * in_mask >= count and not survey.named_otherwise.any():
        return True
    if in_mask < _AGREEING * count:
        return False
    return True if count and (survey.on_candidate[asked] > 0).sum() >= _AGREEING * count else None


def _numbers_borne_out(survey: Survey, hugging: Hugging | None) -> tuple[bool, Diagnosis | None]:
    """Return whether some reading puts the boxes on the regions that `label` numbers."""
    if hugging:
        rows, regions = hugging.search.trial.regions_met(hugging.best)
        agreeing = int((label_numbers(survey.plan.given.table)[rows] == regions).sum())
        return agreeing >= max(_AGREEING * len(rows), _BEYOND_CHANCE), hugging.diagnosis
    diagnosis = _by_mask(survey, by_number=True)
    if diagnosis and diagnosis.suggestions[0].fit >= max(
        _AGREEING * diagnosis.tried, _BEYOND_CHANCE
    ):
        return True, diagnosis
    return False, None


def _by_hugging(survey: Survey, *, by_number: bool) -> Hugging | None:
    """Go by the mask, and where that settles nothing, by `--against`."""
    plan = survey.plan
    if not survey.can_be_misread:
        return None
    found = None
    if cases := list(_mask_cases(survey, by_number=by_number)):
        own = (survey.candidate != ANY) & (survey.named | by_number)
        missing = _many_misfit(survey, np.where(own, survey.on_candidate, survey.labelled) > 0)
        found = diagnose_by_targets(plan.given, cases, missing=missing)
    if not (found and found.is_settled) and (cases := _against_cases(survey)):
        iou = plan.given.table.carried[IOU]
        missing = all(np.isin(iou[case.group.rows], ("", "0")).all() for case in cases)
        other = diagnose_by_targets(plan.given, cases, missing=missing)
        found = other if other.is_settled or not found else found
    return found


def _given(survey: Survey, group: Group) -> Group:
    return replace(group, rows=survey.given_rows[group.rows[survey.leads[group.rows]]])


def _mask_cases(survey: Survey, *, by_number: bool) -> Iterator[Case]:
    for group, targets in survey.targets.items():
        leads = group.rows[survey.leads[group.rows]]
        regions = np.where(survey.named[leads] | by_number, survey.candidate[leads], ANY)
        if len(targets.ends):
            yield Case(_given(survey, group), survey.headers[group], regions, targets)


def _against_cases(survey: Survey) -> list[Case]:
    against = survey.plan.against
    if against is None:
        return []
    groups = [
        group
        for group in survey.headers
        if 0 < len(against.rows.get(group.source, ())) <= _MAX_BOXES_COMPARED
        and 0 < survey.leads[group.rows].sum() <= _MAX_BOXES_COMPARED
    ]
    cases = []
    for group in spread(groups, VOLUMES_DIAGNOSED):
        header, given = survey.headers[group], _given(survey, group)
        others = against.boxes_in(group.source, header)
        assert others
        targets = Targets(ends_of(others.placed, header.grid))
        cases.append(Case(given, header, np.full(len(given.rows), ANY), targets))
    return cases


def _boxes_by_volume(survey: Survey) -> list[Ints]:
    return [group.rows[survey.leads[group.rows]] for group in survey.headers]


def _many_misfit(survey: Survey, fits: Bools) -> bool:
    rows = np.concatenate([np.zeros(0, np.int64), *_boxes_by_volume(survey)])
    return bool(fits[rows].sum() < len(rows) * (1 - _MISFITS_TO_DIAGNOSE))


def _by_volumes(survey: Survey) -> Diagnosis | None:
    return diagnose(survey.plan, survey.headers) if _many_misfit(survey, survey.fits) else None


def _by_mask(survey: Survey, *, by_number: bool) -> Diagnosis | None:
    plan = survey.plan

    def mask_of(group: Group) -> Labelled:
        first = plan.whole_group(group).rows[:1]
        mask = labelled_of(plan_volume(plan, replace(group, rows=first)), plan)
        assert mask
        return mask

    try:
        return diagnose(plan, survey.headers, ByMask(mask_of, by_number))
    except VolumeError:  # a mask is first read here if all its volume's boxes had failed
        return None
