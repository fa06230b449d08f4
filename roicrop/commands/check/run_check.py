"""`check`: `crop`'s plan, measured and drawn instead of cut."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from roicrop.commands.check.findings import find
from roicrop.commands.check.judging import judge
from roicrop.commands.check.oddities import oddities_of
from roicrop.commands.check.pictures.views import Detail, Picture
from roicrop.commands.check.pictures.windows import Window, parse_window
from roicrop.commands.check.report import Report, in_units
from roicrop.commands.check.review import Review, choose, review_of
from roicrop.commands.check.sorting import SortKey, first_rows, key_of
from roicrop.commands.check.survey import Survey, empty_survey, measure
from roicrop.commands.convert.box_writers import TABLE_SUFFIXES
from roicrop.commands.crop import Progress, check_output, no_progress
from roicrop.errors import OptionError, OutputError, RoicropError, VolumeError
from roicrop.geometry.arrays import Bools
from roicrop.options.declaration import Numbers, PathText
from roicrop.options.parsers import either, whole
from roicrop.options.settings import Options
from roicrop.planning.matching import Group
from roicrop.planning.opening import open_plan
from roicrop.planning.plan import Plan
from roicrop.records.disk import output_path, whole_file, write_whole, writing
from roicrop.records.run_record import inputs_of
from roicrop.runtime.schedule import Unreadable, each
from roicrop.runtime.threads import WHOLE_VOLUME_THREADS
from roicrop.store.user_files import make_folder_for, refuse_to_replace, refuse_to_replace_inputs
from roicrop.tally import Notices, Tally

Result = TypeVar("Result")

# How many boxes are drawn: by default, and at most. The terminal goes by the sheet.
_ON_SHEET, _MOST_ON_SHEET = 48, 500
_ON_PAGE, _MOST_ON_PAGE = 2000, 20_000


@dataclass(frozen=True)
class Drawing:
    """What to draw. With `show`, the caller draws the pictures itself."""

    show: bool = False
    png: Path | None = None
    html: Path | None = None
    limit: int | None = None
    window: Window | None = None
    sort: str | None = None

    @property
    def sheet_limit(self) -> int:
        """A limit that no sheet can hold is meant for the page alone."""
        return self.limit if self.limit and self.limit <= _MOST_ON_SHEET else _ON_SHEET


@dataclass(frozen=True)
class Drawn:
    """What was drawn."""

    pictures: list[Picture]  # for the sheet and the terminal
    on_page: dict[int, bytes]  # each row's pictures, as the page holds them


def parse_drawing(
    *,
    show: bool,
    png: PathText | None,
    html: PathText | None,
    limit: int | None,
    window: Numbers | None,
    sort: str | None,
) -> Drawing:
    if limit is not None:
        limit = whole("limit", limit, 1, _MOST_ON_PAGE)
        if limit > _MOST_ON_SHEET and html is None:
            raise OptionError(
                f"--limit is {limit:,}, but --png and --show draw at most {_MOST_ON_SHEET}.",
                "Give a smaller number, or write a page with --html.",
            )
    return Drawing(
        show=show,
        png=_file("--png", png),
        html=_file("--html", html),
        limit=limit,
        window=None if window is None else parse_window(window),
        sort=None if sort is None else str(sort).strip(),
    )


def _file(name: str, text: PathText | None) -> Path | None:
    return None if text is None else output_path(text, name)


def run_check(
    options: Options,
    drawing: Drawing,
    *,
    table: PathText | None = None,
    out: Path | None = None,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> tuple[Report, Drawn]:
    """`out` is the folder that `crop` would write to. Nothing is written there."""
    paths = [path for path in (drawing.png, drawing.html) if path]
    refuse_to_replace_inputs(paths, inputs_of(options))
    _check_paths(paths, overwrite)
    table_path = None if table is None else _table_path(table, options, paths, overwrite)
    if out:
        with suppress(RoicropError):  # `_folder_warnings` says why
            options = check_output(options, out, overwrite=overwrite)
    with open_plan(options, out=out) as plan:
        survey, groups = empty_survey(plan), plan.matches.groups
        key = None if drawing.sort is None else key_of(survey, drawing.sort)
        is_reviewed = bool(table_path or drawing.html)
        work = partial(measure, survey, read_values=is_reviewed)
        for done, measured in enumerate(_each(survey, groups, work), 1):
            measured.enter(survey)
            progress(done, len(groups))
        unmatched, matched, unused = _matching(plan)
        oddities = oddities_of(survey)
        judgement = judge(survey, oddities)
        findings = find(survey, judgement, unmatched)
        report = Report(survey, findings, judgement, oddities, matched, unused, [])
        review = review_of(report) if is_reviewed else None
        readable = len(survey.headers)
        drawn = _draw(report, review, drawing, key, progress)
        if len(survey.headers) < readable:  # a volume was damaged where only a picture reads it
            report = replace(report, findings=find(survey, judgement, unmatched))
            review = review and review_of(report)

    warnings = _warnings(survey) + (review.warnings if review else [])
    if out is not None:
        warnings += _folder_warnings(survey, out, overwrite)
    if key and not (drawing.show or paths):
        warnings.append("--sort has no effect without --show, --png or --html")
    if drawing.png and not drawn.pictures:
        warnings.append(f"no box can be drawn, so {drawing.png} was not written")
    report = replace(report, warnings=warnings)
    if review and table_path:
        make_folder_for(table_path)
        write_whole(table_path, review.table_bytes(table_path.suffix.lower()))
    _write(report, review, drawn, drawing)
    return report, drawn


def _table_path(text: PathText, options: Options, others: list[Path], overwrite: bool) -> Path:
    """Even an earlier table is not replaced unasked, since people correct and mark its rows."""
    path = output_path(text, "--table")
    if path.suffix.lower() not in TABLE_SUFFIXES:
        raise OptionError(
            f"--table {path} has no suffix that check writes.",
            f"End it in {either(TABLE_SUFFIXES)}.",
        )
    if path.resolve() in map(Path.resolve, others):
        raise OutputError(f"--table and a picture both name {path}.", "Give each its own file.")
    refuse_to_replace_inputs([path], inputs_of(options))
    refuse_to_replace([path], overwrite=overwrite)
    return path


def _each(survey: Survey, groups: list[Group], work: Callable[[Group], Result]) -> Iterator[Result]:
    """Work on a few volumes at once, in order. One that cannot be read fails its rows."""
    for found in each(groups, work, jobs=min(survey.plan.options.jobs, WHOLE_VOLUME_THREADS)):
        if isinstance(found, Unreadable):
            survey.give_up(replace(found, item=survey.plan.whole_group(found.item)))
        else:
            yield found[1]


def _matching(plan: Plan) -> tuple[Bools, int, list[str]]:
    """Return the rows without a volume, the count of volumes named, and the others' names."""
    table, catalog = plan.table, plan.inputs.volumes
    named = {group.source for group in plan.matches.groups}
    left = plan.matches.settled_rows()
    references = list(zip(table.volume[left].tolist(), table.paired[left].tolist(), strict=True))
    absent = set()
    for reference, paired in set(references):
        try:
            named.add(catalog.resolve(reference, paired=paired))
        except VolumeError:
            absent.add((reference, paired))
    unmatched = np.zeros(len(table), bool)
    unmatched[left] = [pair in absent for pair in references]
    paths = {path for source in named for path in source.paths}
    unused = [s.name for s in catalog.sources() if s not in named and paths.isdisjoint(s.paths)]
    return unmatched, len(named), unused


def _draw(
    report: Report, review: Review | None, drawing: Drawing, key: SortKey | None, progress: Progress
) -> Drawn:
    survey, pictures, on_page = report.survey, [], {}
    if drawing.show or drawing.png:
        from roicrop.commands.check.pictures.of_volume import drawn

        limit = drawing.sheet_limit
        rows = first_rows(survey, key, limit) if key else choose(report, limit)
        details = dict.fromkeys(rows, Detail())
        pictures = list(drawn(survey, details, drawing.window, lambda p: p, progress).values())
    if review and drawing.html:
        from roicrop.commands.check.pictures.packing import packed_pictures

        limit = drawing.limit or _ON_PAGE
        rows = first_rows(survey, key, limit) if key else review.pictured(limit)
        on_page = packed_pictures(survey, rows, drawing.window, progress)
    return Drawn(pictures, on_page)


def _warnings(survey: Survey) -> list[str]:
    """Return `crop`'s warnings, each kind once."""
    tally, of_patches, ok = Tally(survey.plan), Notices(), survey.ok
    for group in survey.headers:
        tally.add_ok(group.rows[ok[group.rows]], {}, survey.orientations[group])
        for notice in survey.warnings[group]:
            of_patches.add(notice)
    return [notice.line(notice.id) for notice in tally.warnings() + of_patches.in_order()]


def _folder_warnings(survey: Survey, out: Path, overwrite: bool) -> Iterator[str]:
    try:
        check_output(survey.plan.options, out, overwrite=overwrite)
    except RoicropError as error:
        yield f"crop would not start: {error}"
    existing = next(path for path in (out.absolute(), *out.absolute().parents) if path.exists())
    free, needed = shutil.disk_usage(existing).free, int(survey.disk_bytes[survey.ok].sum())
    if needed > free:
        yield f"the patches may need {in_units(needed)}, and {existing} has {in_units(free)} free"


def _check_paths(paths: list[Path], overwrite: bool) -> None:
    """Refuse to replace any file but an earlier sheet or page, before the slow work."""
    if len({path.resolve() for path in paths}) < len(paths):
        raise OutputError(f"--png and --html both name {paths[0]}.", "Give each its own file.")
    refuse_to_replace(paths, overwrite=True)
    for path in filter(Path.exists, paths):
        from roicrop.commands.check.pictures.contact_sheet import MAKER

        with writing(path), path.open("rb") as file:
            start = file.read(128)
        marks = (f"Software\0{MAKER}", f'"generator" content="{MAKER}"')
        if not overwrite and not any(mark.encode() in start for mark in marks):
            raise OutputError(
                f"{path} exists, and roicrop check did not write it.",
                "Choose another name, or pass --overwrite.",
            )


def _write(report: Report, review: Review | None, drawn: Drawn, drawing: Drawing) -> None:
    if drawing.png and drawn.pictures:
        from roicrop.commands.check.pictures.contact_sheet import contact_sheet

        make_folder_for(drawing.png)
        write_whole(drawing.png, contact_sheet(report, drawn.pictures))
    if review and drawing.html:
        from roicrop.commands.check.pictures.html_page import html_page

        make_folder_for(drawing.html)
        with whole_file(drawing.html) as temporary, temporary.open("wb") as file:
            file.writelines(html_page(report, review, drawn.on_page, drawing.sort))
