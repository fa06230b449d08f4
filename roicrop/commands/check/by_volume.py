"""Diagnosing by themselves the few volumes whose boxes stand out from the file's others."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from roicrop.commands.check.oddities import Oddities
from roicrop.commands.check.survey import VOLUMES_DIAGNOSED, Survey
from roicrop.diagnosis.alternatives import Alternative
from roicrop.diagnosis.extents import FLUSH, OUTWARD
from roicrop.diagnosis.fitting import WHOLE, ByMask, diagnose, diagnose_overhang
from roicrop.diagnosis.hints import Criterion, Diagnosis, joined
from roicrop.diagnosis.holding import Holding
from roicrop.diagnosis.hugging import diagnose_by_targets
from roicrop.diagnosis.labelled import ANY
from roicrop.diagnosis.oddness import NOTABLY_ODD
from roicrop.diagnosis.pairing import VolumeWithTargets
from roicrop.diagnosis.peers import diagnose_by_peers
from roicrop.diagnosis.ranking import MOST
from roicrop.errors import VolumeError
from roicrop.geometry.arrays import Bools
from roicrop.planning.matching import Group
from roicrop.runtime.schedule import Unreadable, each
from roicrop.runtime.threads import WHOLE_VOLUME_THREADS

# A volume with fewer boxes than this is too small a sample to be diagnosed by itself.
_FEWEST_BOXES = 3
# Free factors or an offset can put fewer boxes than this on some region or other.
_FEWEST_FOR_A_COPY = 6
# Where this share of the boxes is flush with its regions, the file's boxes are meant to be.
_TIGHT = 0.2
# Up to this share of the volumes can be an exception to the file's habit.
_FEW_VOLUMES = 0.25


def by_regions(survey: Survey, holding: Holding, *, by_number: bool) -> list[Diagnosis]:
    """Diagnose the volumes whose boxes do not hug their regions as those of the others do."""
    suspects, margin, within = _not_hugging(survey, holding)
    stop_at_faces = _stop_at_faces(survey)

    def diagnosed(group: Group, readings: list[Alternative] | None) -> _Found | None:
        rows = survey.boxes_of(group)
        flat = survey.plan.given.table.flat[survey.given_rows[rows]].all()
        targets = survey.targets.get(group) or survey.mask_of(group).targets(
            survey.headers[group].grid, by_slice=bool(flat)
        )
        if not len(targets.ends):
            return None
        if margin:  # so that a box with the usual margin is flush
            padded, shape = targets.ends + margin * OUTWARD, survey.headers[group].grid.shape
            targets = replace(targets, ends=padded.clip(0, shape) if stop_at_faces else padded)
        regions = np.where(survey.named[rows] | by_number, survey.candidate[rows], ANY)
        volume = VolumeWithTargets(
            survey.given_group(group), survey.headers[group], regions, targets
        )
        missing = bool(np.mean(survey.labelled[rows] > 0) < MOST)
        hugging = diagnose_by_targets(survey.plan.given, [volume], missing=missing, among=readings)
        before, after = (int(m.flush(within).sum()) for m in (hugging.given, hugging.best))
        found, tried = hugging.diagnosis, len(hugging.search.trial)
        if not found or after < MOST * tried or after <= before:
            return None
        if hugging.reading is None and tried < _FEWEST_FOR_A_COPY:
            return None
        what = "their region" if found.by_region else "a region"
        suggestions = [replace(one, fit=after) for one in found.suggestions]
        test = Criterion(f"hug {what}" + " as the others do" * (within > FLUSH))
        own = replace(found, fit=before, suggestions=suggestions, test=test)
        return _Found(_of_volume(survey, group, own), hugging.reading)

    # The whole search is slow, so the later volumes are only tried in the ways that it has found.
    first, later = suspects[:VOLUMES_DIAGNOSED], suspects[VOLUMES_DIAGNOSED:]
    found = list(_each(survey, first, lambda group: diagnosed(group, None)))
    known = list({one.reading.options: one.reading for one in found if one.reading}.values())
    found += _each(survey, later if known else [], lambda group: diagnosed(group, known))
    return _merged([one.diagnosis for one in found])


@dataclass(frozen=True)
class _Found:
    diagnosis: Diagnosis
    reading: Alternative | None


def _each(
    survey: Survey, groups: list[Group], work: Callable[[Group], _Found | None]
) -> Iterator[_Found]:
    for done in each(groups, work, jobs=min(survey.plan.options.jobs, WHOLE_VOLUME_THREADS)):
        if not isinstance(done, Unreadable) and done[1]:
            yield done[1]


def _not_hugging(survey: Survey, holding: Holding) -> tuple[list[Group], float, float]:
    """Return the volumes that stand out, worst first, and how the others hug their regions.

    That is their usual margin, and how far from it their ends lie at most, both in voxels.
    """
    paired = holding.paired
    is_flush, boxes = paired.flush(FLUSH), survey.is_first_of_box & (survey.volume >= 0)
    is_near = boxes & paired.around
    if not is_near.any():
        return [], 0, FLUSH
    if is_flush[boxes].mean() >= _TIGHT:
        shares = {group: is_flush[survey.boxes_of(group)].mean() for group in _with_boxes(survey)}
        return sorted((g for g in shares if shares[g] < 0.5), key=shares.__getitem__), 0, FLUSH

    room = paired.room
    margin = max(float(np.median(room[is_near])), 0)
    noise = np.quantile(np.abs(room[is_near] - margin), 0.68)
    tamed = room.clip(margin - 3 * noise - 2, margin + 3 * noise + 2)  # one box must tip no mean
    usual = tamed[is_near].mean(axis=0)
    excess = {}
    for group in _with_boxes(survey):
        rows = survey.boxes_of(group)
        near = rows[is_near[rows]]
        if 2 * len(near) <= len(rows):
            excess[group] = np.inf
        else:
            bias = np.abs(tamed[near].mean(axis=0) - usual).max()
            excess[group] = bias - FLUSH - 4 * noise / np.sqrt(len(near))
    suspects = sorted((g for g in excess if excess[g] > 0), key=excess.__getitem__, reverse=True)
    # Where its volume ends, a box has no margin.
    off = np.minimum(np.abs(room[is_near] - margin), np.abs(room[is_near]))
    return suspects, margin, FLUSH + float(np.quantile(off.max(axis=(1, 2)), 0.9))


def by_weaker_signs(
    survey: Survey, oddities: Oddities, by_mask: ByMask | None, earlier: list[Diagnosis]
) -> list[Diagnosis]:
    """Diagnose other volumes than the `earlier` ones: by the others' boxes, or by fit."""
    done = {name for one in earlier for name in one.volumes}
    # A box that is on its region is right, however odd it is.
    found = [] if by_mask else _by_peers(survey, oddities, done)
    done |= {name for one in found for name in one.volumes}
    found += [] if by_mask else _by_overhang(survey, done)
    done |= {name for one in found for name in one.volumes}
    is_lost = ~(survey.inside >= 0.5) | (survey.labelled == 0)
    for group in _mostly(survey, is_lost, 0.5, done)[:VOLUMES_DIAGNOSED]:
        with suppress(VolumeError):  # a mask is first read here if all its boxes had failed
            if one := diagnose(survey.plan, {group: survey.headers[group]}, by_mask):
                found.append(_of_volume(survey, group, one))
    return _merged(found)


def _by_peers(survey: Survey, oddities: Oddities, done: set[str]) -> list[Diagnosis]:
    """Diagnose the volumes with many odd boxes, by where the other volumes have theirs."""
    is_odd = oddities.odd >= NOTABLY_ODD
    is_odd[is_odd] = oddities.oddness.shows_body[oddities.box_of[is_odd]]
    suspects = _mostly(survey, is_odd | ~(survey.inside > 0), 0.25, done)[:VOLUMES_DIAGNOSED]
    volumes = [
        (survey.given_group(group), survey.headers[group], survey.kind[survey.boxes_of(group)])
        for group in suspects
    ]
    others = ~np.isin(oddities.traits.volume, [survey.volume[group.rows[0]] for group in suspects])
    found = diagnose_by_peers(survey.plan.given, volumes, oddities.traits.take(others))
    pairs = zip(suspects, found, strict=True)
    return [_of_volume(survey, group, one) for group, one in pairs if one]


def _by_overhang(survey: Survey, done: set[str]) -> Iterator[Diagnosis]:
    """Diagnose the volumes whose boxes overhang, where those of the others stop at the face."""
    if not _stop_at_faces(survey):
        return
    for group in _mostly(survey, survey.inside < WHOLE, 0, done)[:VOLUMES_DIAGNOSED]:
        given, header = survey.given_group(group), survey.headers[group]
        if one := diagnose_overhang(survey.plan.given, given, header):
            yield _of_volume(survey, group, one)


def _stop_at_faces(survey: Survey) -> bool:
    """Whether it is the file's habit that no box overhangs its volume."""
    return bool(np.mean(survey.count_by_volume(survey.inside < WHOLE) > 0) <= _FEW_VOLUMES)


def flush_volumes(survey: Survey, holding: Holding) -> list[str]:
    """Name the volumes whose boxes are flush with their regions as they are given."""
    is_flush = holding.paired.flush(FLUSH)
    return [
        g.source.name for g in _with_boxes(survey) if is_flush[survey.boxes_of(g)].mean() >= MOST
    ]


def _with_boxes(survey: Survey) -> list[Group]:
    return [group for group in survey.headers if survey.is_first_of_box[group.rows].any()]


def _mostly(survey: Survey, marked: Bools, share: float, done: set[str]) -> list[Group]:
    """Return the volumes in which over this share of the boxes is marked, unless all are so."""
    groups = survey.plan.matches.groups
    total, own = survey.count_by_volume(survey.is_first_of_box), survey.count_by_volume(marked)
    stands_out = own > share * total
    if stands_out[total > 0].all():
        return []
    chosen = [groups[n] for n in np.flatnonzero(stands_out & (own >= _FEWEST_BOXES)).tolist()]
    return [g for g in chosen if g in survey.headers and g.source.name not in done]


def _of_volume(survey: Survey, group: Group, diagnosis: Diagnosis) -> Diagnosis:
    return replace(diagnosis, boxes=len(survey.boxes_of(group)), volumes=[group.source.name])


def _merged(diagnoses: list[Diagnosis]) -> list[Diagnosis]:
    """Join those that begin with the same hint."""
    alike = defaultdict(list)
    for one in diagnoses:
        alike[one.test, one.suggestions[0].options, one.suggestions[0].meaning].append(one)
    return list(map(joined, alike.values()))
