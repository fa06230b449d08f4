"""What is said beside a box's picture."""

from dataclasses import dataclass

import numpy as np

from roicrop.commands.check.findings import percent
from roicrop.commands.check.pictures.views import Picture
from roicrop.commands.check.report import Report
from roicrop.diagnosis.labelled import ANY
from roicrop.options.against_options import IOU, MATCH
from roicrop.planning.more_boxes import FROM, KIND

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
    table, matches = survey.plan.table, survey.plan.matches
    facts = [matches.volume_names[row]]
    if table.row[row]:
        facts.append(f"row {table.row[row]}")
    if survey.given_rows[row] < 0:
        facts.append("negative")
    elif not np.isnan(sides := survey.sides_mm[row]).any():
        sides = sides[: 2 if survey.plan.given.table.flat[survey.given_rows[row]] else 3]
        facts.append(" x ".join(f"{side:.4g}" for side in sides) + " mm")
    if not np.isnan(survey.labelled[row]):
        what = "labelled" if survey.region[row] == ANY else survey.region_title(row)
        facts.append(f"{percent(survey.labelled[row])} {what}")
    told = [FROM, KIND]  # by the id and the facts
    if survey.plan.against:
        told += [IOU, MATCH]
        if match := table.carried[MATCH][row]:
            facts.append(f"IoU {float(table.carried[IOU][row]):.3g} with {match[:_VALUE_LENGTH]}")
        elif table.carried[IOU][row]:
            facts.append("no match")
    facts.append(picture.window)
    facts += [f"{name}: {other.window}" for name, other in picture.others.items()]
    carried = [
        f"{name[:_VALUE_LENGTH]}: {column[row][:_VALUE_LENGTH]}"
        for name, column in table.carried.items()
        if column[row] and name not in told
    ]
    problems = {f.kind: f.detail(row) for f in report.findings if row in f.rows}
    return Caption(
        matches.ids[row], facts, carried[:_CARRIED_SHOWN], problems, bool(survey.fault[row])
    )
