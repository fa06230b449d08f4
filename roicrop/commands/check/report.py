"""The result of `check`, as lines to read and as JSON."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from roicrop.boxes.box_table import rows_anywhere
from roicrop.commands.check.findings import Finding, percent
from roicrop.commands.check.judging import Judgement
from roicrop.commands.check.oddities import Oddities
from roicrop.commands.check.survey import Survey
from roicrop.diagnosis.hints import Diagnosis
from roicrop.diagnosis.labelled import ANY
from roicrop.diagnosis.oddness import NOTABLY_ODD
from roicrop.geometry.arrays import Bools, Floats, Ints
from roicrop.names import counted
from roicrop.options.against_options import IOU, MATCH
from roicrop.planning.more_rows.boxless_rows import is_boxless_scan, is_negative
from roicrop.store.formats import output_format

_QUANTILES = {"min": 0, "p5": 5, "median": 50, "p95": 95, "max": 100}
_NAMES_SHOWN = 5
_WORST_SHOWN = 5
_FEWEST_THROUGHOUT = 4
_FOR_SOME_VOLUMES = (
    "an option applies to every row, so mend such a volume's rows by themselves: give the option "
    "to `roicrop convert`, with --where volume==NAME"
)


def in_units(size_bytes: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size_bytes < 999.5:
            return f"{size_bytes:.3g} {unit}"
        size_bytes /= 1000
    return f"{size_bytes:,.1f} TB"


def _spread(quantiles: dict[str, float], written: Callable[[float], str], unit: str) -> str:
    low, middle, high = (written(quantiles[name]) for name in ("min", "median", "max"))
    return f"{low} {unit}" if low == high else f"{low} to {high} {unit}, median {middle}"


def _quantiles(values: Floats) -> dict[str, float] | None:
    values = values[~np.isnan(values)]
    if not len(values):
        return None
    found = np.percentile(values, list(_QUANTILES.values()))
    return dict(zip(_QUANTILES, np.round(found, 6).tolist(), strict=True))


@dataclass(frozen=True, eq=False)
class Report:
    """All that `check` found."""

    survey: Survey
    findings: list[Finding]
    judgement: Judgement
    oddities: Oddities
    volumes_matched: int
    volumes_unused: list[str]
    warnings: list[str]

    @property
    def diagnosis(self) -> Diagnosis | None:
        return self.judgement.diagnosis

    @property
    def failed(self) -> int:
        return int((self.survey.fault != "").sum())

    @property
    def hints(self) -> list[str]:
        of_volumes = self.judgement.volume_diagnoses
        diagnoses = filter(None, [self.diagnosis, *of_volumes])
        said = [sentence for one in diagnoses for sentence in one.sentences()]
        return said + [_FOR_SOME_VOLUMES] * bool(of_volumes)

    @property
    def is_clean(self) -> bool:
        """Whether there is neither a finding nor a hint, as `--strict` asks."""
        return not (self.findings or self.hints)

    @cached_property
    def _has_finding(self) -> Bools:
        """Marks the first row of each given box that has one, in any of its copies or tiles."""
        marked = np.zeros(len(self.survey.plan.given.table) + 1, bool)
        for finding in self.findings:
            marked[self.survey.given_rows[finding.rows]] = True
        found: Bools = marked[self.survey.given_rows] & self.survey.is_first_of_box
        return found

    @cached_property
    def wrong_volume(self) -> Ints:
        """Each row's volume if that is wrong throughout while others are not, and else -1."""
        survey, groups = self.survey, self.survey.plan.matches.groups
        suspect = self._has_finding | (self.oddities.odd >= NOTABLY_ODD)
        total, bad = survey.count_by_volume(survey.is_first_of_box), survey.count_by_volume(suspect)
        hinted = {name for one in self.judgement.volume_diagnoses for name in one.volumes}
        wrong = (2 * bad > total) | np.array([g.source.name in hinted for g in groups], bool)
        wrong &= (total >= _FEWEST_THROUGHOUT) & (not wrong[total > 0].all())
        return np.where(np.append(wrong, False)[survey.volume], survey.volume, -1)

    @property
    def _counts(self) -> dict[str, int]:
        total, ok = len(self.survey.fault), int(self.survey.ok.sum())
        return {
            "boxes": total,
            "ok": ok,
            "skipped": total - ok - self.failed,
            "failed": self.failed,
            "filtered": self.survey.plan.matches.filtered,
        }

    @property
    def _disk_bytes(self) -> int:
        return int(self.survey.disk_bytes[self.survey.ok].sum())

    @property
    def _compressed(self) -> bool:
        return output_format(self.survey.plan.options.format).compressed

    def _sides(self) -> dict[str, dict[str, float] | None]:
        survey = self.survey
        sides = survey.sides_mm[survey.is_first_of_box]
        flat = survey.plan.given.table.flat[survey.given_rows[survey.is_first_of_box]]
        sides[flat, 2] = sides[flat, 0]  # a 2D box's thickness is not one of its sides
        return {"shortest": _quantiles(sides.min(axis=1)), "longest": _quantiles(sides.max(axis=1))}

    @property
    def verdict(self) -> str:
        counts = self._counts
        cut = f"crop would cut {counted(counts['ok'], 'patch')}"
        if not counts["boxes"]:
            return "There is no box to cut."
        if self.failed:
            return f"{cut} and fail {counted(self.failed, 'box')}."
        if self.diagnosis:
            return f"{cut}, but the boxes fit better when read in another way."
        if hinted := sum(len(one.volumes) for one in self.judgement.volume_diagnoses):
            volumes = counted(hinted, "volume")
            return f"{cut}, but the boxes of {volumes} fit better when read in another way."
        if self.findings:
            count = int(self._has_finding.sum())
            have = f", but {counted(count, 'box')} {'has' if count == 1 else 'have'} a finding"
            return f"{cut}{have if count else ''}; see the warnings."
        said = [f"{cut}.", self._what_is_known(), *self._how_closely()]
        if odd := len(self.oddities.notable):
            said.append(
                f"Look at the {counted(odd, 'box')} that {'stands' if odd == 1 else 'stand'} out."
            )
        return " ".join(said)

    def _what_is_known(self) -> str:
        """Claim no more than was measured: a misplaced box can fit, and lie on another label."""
        if empty := int(self.survey.skipped_as_empty.sum()):
            return f"It would skip {empty:,} whose mask holds no label."
        measured = ~np.isnan(self.survey.labelled)
        if not measured.any() and self.judgement.hugging:
            return "The boxes fit their volumes."
        if not measured.any():
            return (
                "The boxes fit their volumes; only pictures or --mask can tell if they are right."
            )
        if (self.survey.region[measured] != ANY).all():
            return "Each box holds some of its own region of the mask."
        return "Each box holds some label of the mask, which need not be the right one."

    def _how_closely(self) -> Iterator[str]:
        hugging, counts = self.judgement.hugging, self.judgement.how_they_lie(self.survey)
        if not (hugging and counts):
            return
        what = "a region" if hugging.search.by_mask else "a match"
        words = {
            "flush": f"flush with {what}",
            "loose": f"loose around {what}",
            "cutting": f"centred on {what} but short of its ends",
            "astray": f"not centred on {what}",
        }
        parts = [f"{counts[kind]:,} {text}" for kind, text in words.items() if counts[kind]]
        yield f"Of {counts['tried']:,} tried: {'; '.join(parts)}."
        if hugging.as_good:
            others = " or ".join(one.phrase for one in hugging.as_good)
            yield f"Within the copy's rounding, they would hug as well {others}."

    def _judged_by(self) -> str:
        regions = self.survey.region[~np.isnan(self.survey.labelled) & self.survey.is_first_of_box]
        own = int((regions != ANY).sum())
        if own == len(regions):
            return "each box's own region"
        way = f"its own region for {counted(own, 'box')}, else any label" if own else "any label"
        if self.judgement.label_doubted:
            way += "; the column label was taken for a class, not for the mask's numbers"
        return way

    def _made_from(self) -> str:
        plan = self.survey.plan
        parts = [counted(int(self.survey.is_first_of_box.sum()), "given box")]
        if negatives := int(is_negative(plan.table).sum()):
            parts.append(counted(negatives, "negative"))
        if scans := len(np.unique(plan.matches.volume_names[is_boxless_scan(plan.table)])):
            parts.append(f"{counted(scans, 'volume')} without a box")
        return " and ".join(parts)

    def facts(self) -> list[tuple[str, str]]:
        """Return the summary, as headings and their values."""
        counts, unused = self._counts, self.volumes_unused
        words = {"ok": "to cut", "skipped": "skipped", "failed": "failing"}
        parts = [f"{counts[name]:,} {word}" for name, word in words.items() if counts[name]]
        boxes = f"{counts['boxes']:,}: {', '.join(parts)}" if parts else "none"
        if counts["filtered"]:
            boxes += f"; filters left out {counts['filtered']:,} more"
        volumes = f"{self.volumes_matched:,} matched"
        if unused:
            more = ", ..." if len(unused) > _NAMES_SHOWN else ""
            volumes += f", {len(unused):,} without a box ({', '.join(unused[:_NAMES_SHOWN])}{more})"
        facts = [("Read as", self.survey.plan.table.how_read.summary), ("Boxes", boxes)]
        if self.survey.plan.matches.given:
            facts.append(("Made from", self._made_from()))
        if share := self.survey.plan.options.more.anywhere:
            anywhere = rows_anywhere(self.survey.plan.table, share) & self.survey.ok
            facts.append(("Anywhere", f"{anywhere.sum():,} of {counted(counts['ok'], 'patch')}"))
        facts.append(("Volumes", volumes))
        if against := self.survey.plan.inputs.against:
            others = counted(sum(map(len, against.rows.values())), "box")
            matched = (self.survey.plan.given.table.carried[MATCH] != "").sum()
            facts.append(("Against", f"{others}, from {against.table.how_read.summary}"))
            facts.append(
                (
                    "Matched",
                    f"{matched:,} of {counted(int(self.survey.is_first_of_box.sum()), 'box')}",
                )
            )
        for name, mm in self._sides().items():
            if mm:
                facts.append((f"{name.capitalize()} side", _spread(mm, "{:.4g}".format, "mm")))
        if shares := _quantiles(self.survey.labelled[self.survey.is_first_of_box]):
            facts.append(("Labelled", _spread(shares, percent, "of a box")))
            facts.append(("Judged by", self._judged_by()))
        if self.volumes_matched > 1 and (self.survey.volume[self._has_finding] >= 0).any():
            facts.append(("Findings in", self._findings_in()))
        if len(self.oddities.oddness.odd):
            facts.append(("Oddness", self.oddities.summary()))
        if counts["ok"]:
            room = f"{'at most' if self._compressed else 'about'} {in_units(self._disk_bytes)}"
            facts.append(("Disk space", f"{room} as {self.survey.plan.options.format}"))
        return facts

    def where(self, row: int) -> str:
        table, ids = self.survey.plan.table, self.survey.plan.matches.ids
        return (
            f"{table.file[row]}, row {table.row[row]} ({ids[row]})" if table.row[row] else ids[row]
        )

    def listing(self, finding: Finding, shown: int = _WORST_SHOWN) -> tuple[str, list[str]]:
        """Return a finding's heading, and lines for its worst boxes."""
        rows = finding.rows
        if finding.kind in ("failed", "unmatched"):  # none is worse, so show different faults
            some = rows[:100_000].tolist()
            distinct = sorted({finding.detail(row): row for row in reversed(some)}.values())
            lines = self._lines(np.array(distinct), finding.detail, shown, len(rows))
        else:
            lines = self._lines(rows, finding.detail, shown, len(rows))
        return f"{counted(len(rows), 'box')} {finding.title}", lines

    def odd_listing(self) -> tuple[str, list[str]] | None:
        """Return the same for the boxes that are notably odd, but have no finding."""
        rows = self.oddities.notable[~self._has_finding[self.oddities.notable]]
        lines = self._lines(rows, self.oddities.why, _WORST_SHOWN, len(rows))
        return (f"{counted(len(rows), 'box')} unlike the others", lines) if lines else None

    def _lines(self, rows: Ints, detail: Callable[[int], str], shown: int, total: int) -> list[str]:
        """A volume's boxes stand together, and one that is wrong throughout gets one line."""
        names, wrong = self.survey.plan.matches.volume_names, self.wrong_volume[rows]
        single = rows[wrong < 0][:shown].tolist()
        volumes = list(dict.fromkeys(names[single].tolist()))
        single.sort(key=lambda row: volumes.index(names[row]))
        lines = [f"{self.where(row)}: {detail(row)}" for row in single]
        told = len(single)
        _, firsts, counts = np.unique(wrong[wrong >= 0], return_index=True, return_counts=True)
        for first, count in sorted(zip(firsts.tolist(), counts.tolist(), strict=True))[:shown]:
            row = int(rows[wrong >= 0][first])
            start = f"{count:,} in {names[row]}, such as " if count > 1 else ""
            lines.append(f"{start}{self.where(row)}: {detail(row)}")
            told += count
        return lines + [f"and {total - told:,} more"] * (total > told)

    def _findings_in(self) -> str:
        """Name the volumes with the most boxes that have a finding."""
        survey = self.survey
        bad, total = (
            survey.count_by_volume(self._has_finding),
            survey.count_by_volume(survey.is_first_of_box),
        )
        worst = np.argsort(-bad, kind="stable")[: min(np.count_nonzero(bad), _NAMES_SHOWN)]
        groups = survey.plan.matches.groups
        names = [f"{groups[n].source.name} ({bad[n]:,} of {total[n]:,})" for n in worst.tolist()]
        more = ", ..." if np.count_nonzero(bad) > len(names) else ""
        return f"{counted(int(np.count_nonzero(bad)), 'volume')}: {', '.join(names)}{more}"

    def complaint(self) -> str:
        """Return each finding with its worst box, and the hints."""
        listings = (self.listing(finding, 1) for finding in self.findings)
        return "\n".join([*(f"{heading}: {lines[0]}" for heading, lines in listings), *self.hints])

    def as_json(self) -> dict[str, Any]:
        """Return everything, with no list cut short."""
        plan, hugging = self.survey.plan, self.judgement.hugging
        counts = self.judgement.how_they_lie(self.survey)
        as_good = [one.options for one in hugging.as_good] if hugging else []
        return {
            **self._counts,
            "reading": plan.table.how_read.summary,
            "volumes": {"matched": self.volumes_matched, "without_boxes": self.volumes_unused},
            "sides_mm": self._sides(),
            "labelled": _quantiles(self.survey.labelled[self.survey.is_first_of_box]),
            "disk": {"bytes": self._disk_bytes, "before_compression": self._compressed},
            "findings": {f.kind: plan.matches.ids[f.rows].tolist() for f in self.findings},
            "findings_by_volume": self._findings_by_volume(),
            "odd": plan.matches.ids[self.oddities.notable].tolist(),
            "oddness": self.oddities.summary(),
            "hugging": hugging and counts and counts | {"as_good": as_good},
            "diagnosis": self.diagnosis and self.diagnosis.as_json(),
            "volume_diagnoses": [one.as_json() for one in self.judgement.volume_diagnoses],
            "hints": self.hints,
            "clean": self.is_clean,
            "warnings": self.warnings,
            "rows": self._rows(),
        }

    def _findings_by_volume(self) -> dict[str, dict[str, list[str]]]:
        matches, found = self.survey.plan.matches, dict[str, dict[str, list[str]]]()
        for finding in self.findings:
            columns = (own[finding.rows].tolist() for own in (matches.volume_names, matches.ids))
            for volume, id_ in zip(*columns, strict=True):
                found.setdefault(volume, {}).setdefault(finding.kind, []).append(id_)
        return found

    def _rows(self) -> list[dict[str, Any]]:
        survey, matches = self.survey, self.survey.plan.matches

        def known(values: Floats) -> list[Any]:
            missing = np.isnan(values if values.ndim == 1 else values[:, 0])
            pairs = zip(np.round(values, 6).tolist(), missing.tolist(), strict=True)
            return [None if absent else value for value, absent in pairs]

        status = np.where(survey.fault != "", "failed", np.where(survey.ok, "ok", "skipped"))
        columns = {
            "id": matches.ids.tolist(),
            "status": status.tolist(),
            "message": np.where(survey.fault != "", survey.fault, survey.skipped).tolist(),
            "volume": matches.volume_names.tolist(),
            "box_file": matches.table.file.tolist(),
            "row": [row or None for row in matches.table.row.tolist()],
            "center_lps_mm": known(survey.center_mm),
            "sides_mm": known(survey.sides_mm),
            "inside": known(survey.inside),
            "covered": known(survey.covered),
            "labelled": known(survey.labelled),
            "region": [None if number == ANY else number for number in survey.region.tolist()],
            "odd": known(self.oddities.odd.round(2)),
            "why": [self.oddities.why(row) or None for row in range(len(status))],
        }
        if survey.plan.inputs.against:
            carried = matches.table.carried
            columns[IOU] = [float(cell) if cell else None for cell in carried[IOU].tolist()]
            columns[MATCH] = [cell or None for cell in carried[MATCH].tolist()]
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
