"""What is said beside a box's picture."""

from dataclasses import dataclass

import numpy as np

from roicrop.boxes.box_table import ANYWHERE, FROM, KIND
from roicrop.commands.check.findings import percent
from roicrop.commands.check.pictures.views import Picture
from roicrop.commands.check.report import Report
from roicrop.commands.check.survey import Survey
from roicrop.commands.check.table import FINDINGS, ODD, WHY
from roicrop.diagnosis.labelled import ANY
from roicrop.options.against_options import IOU, MATCH

_CARRIED_SHOWN = 6
_VALUE_LENGTH = 80


@dataclass(frozen=True)
class Caption:
    """The words for one picture."""

    id: str
    facts: list[str]
    carried: list[str]  # the box file's other columns
    problems: dict[str, str]  # by the finding's kind
    fails: bool


def caption(report: Report, picture: Picture) -> Caption:
    survey, row = report.survey, picture.row
    facts = [*facts_of(survey, row), picture.window]
    facts += [f"{name}: {other.window}" for name, other in picture.others.items()]
    problems = {f.kind: f.detail(row) for f in report.findings if row in f.rows}
    fails = bool(survey.fault[row])
    return Caption(survey.plan.matches.ids[row], facts, carried_of(survey, row), problems, fails)


def sides_of(survey: Survey, row: int) -> list[float]:
    """Return a box's sides in mm: two for a 2D box, and none if they are not known."""
    if survey.given_rows[row] < 0 or np.isnan(survey.sides_mm[row]).any():
        return []
    is_flat = survey.plan.given.table.flat[survey.given_rows[row]]
    sides: list[float] = survey.sides_mm[row, : 2 if is_flat else 3].tolist()
    return sides


def facts_of(survey: Survey, row: int) -> list[str]:
    table = survey.plan.table
    facts = [survey.plan.matches.volume_names[row]]
    if table.row[row]:
        facts.append(f"row {table.row[row]}")
    if survey.plan.options.more.anywhere and table.carried[KIND][row] == ANYWHERE:
        facts.append("its patch lies anywhere")
    elif survey.given_rows[row] < 0:
        facts.append("negative")
    if sides := sides_of(survey, row):
        facts.append(" x ".join(f"{side:.4g}" for side in sides) + " mm")
    if not np.isnan(survey.labelled[row]):
        what = "labelled" if survey.region[row] == ANY else survey.region_title(row)
        facts.append(f"{percent(survey.labelled[row])} {what}")
    if survey.plan.inputs.against:
        if match := table.carried[MATCH][row]:
            facts.append(f"IoU {float(table.carried[IOU][row]):.3g} with {match[:_VALUE_LENGTH]}")
        elif table.carried[IOU][row]:
            facts.append("no match")
    return facts


def carried_of(survey: Survey, row: int) -> list[str]:
    """Return a row's first few other cells, but for those that its id, facts and findings tell."""
    told = {FROM, KIND, FINDINGS, ODD, WHY, *((IOU, MATCH) if survey.plan.inputs.against else ())}
    carried = [
        f"{name[:_VALUE_LENGTH]}: {column[row][:_VALUE_LENGTH]}"
        for name, column in survey.plan.table.carried.items()
        if column[row] and name not in told
    ]
    return carried[:_CARRIED_SHOWN]
