"""The report as one HTML page, which asks for nothing outside itself."""

import base64
import hashlib
import io
from collections.abc import Iterator
from html import escape
from importlib.resources import files

import numpy as np

from roicrop.commands.check.pictures.captions import caption
from roicrop.commands.check.pictures.contact_sheet import MAKER
from roicrop.commands.check.pictures.drawing import legend, strip
from roicrop.commands.check.pictures.views import Picture
from roicrop.commands.check.report import Report
from roicrop.commands.check.sorting import columns_of

_WORST_SHOWN = 10
_NAME_LENGTH = 40
# The width of a strip of six panels, by which narrower ones are scaled.
_FULL_WIDTH = 1564
_ORDERS = {
    "rank": "Suspect first",
    "row": "Order in the file",
    "size": "Smallest first",
    "-size": "Largest first",
    "inside": "Least inside first",
}


def html_page(report: Report, pictures: list[Picture], sort: str | None) -> bytes:
    style, script = (
        files("roicrop.commands.check.pictures").joinpath(name).read_text("utf-8")
        for name in ("page.css", "page.js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    # Even if users' text were ever left unescaped, it could neither run nor fetch anything.
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; "
    policy += f"script-src 'sha256-{digest}'"
    options = report.survey.plan.options
    subject = escape(str(options.boxes or options.images[0].path))
    parts = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        f'<meta name="generator" content="{MAKER}">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<title>roicrop check: {subject}</title>\n<link rel="icon" href="data:,">',
        f"<style>{style}</style>\n<body>\n<h1>roicrop check <span>{subject}</span></h1>",
        *_summary(report),
        *(_gallery(report, pictures, sort) if pictures else ["<p>No box can be drawn.</p>"]),
        *([f"<script>{script}</script>"] if pictures else []),
        "</body>\n</html>\n",
    ]
    return "\n".join(parts).encode(errors="replace")


def _summary(report: Report) -> Iterator[str]:
    doubtful = report.findings or report.diagnosis
    level = "error" if report.failed else "warning" if doubtful else "fine"
    yield f'<p class="verdict {level}">{escape(report.verdict)}</p>'
    yield from (f'<p class="hint">{escape(hint)}</p>' for hint in report.hints)
    yield "<dl>"
    yield from (f"<dt>{name}</dt><dd>{escape(value)}</dd>" for name, value in report.facts())
    yield "</dl>"
    for finding in report.findings:
        heading, lines = report.listing(finding, _WORST_SHOWN)
        yield f'<details class="{"error" if finding.fails else "warning"}">'
        yield f"<summary>{escape(heading)}</summary><ul>"
        yield from (f"<li>{escape(line)}</li>" for line in lines)
        yield "</ul></details>"
    yield from (f'<p class="warning">{escape(warning)}</p>' for warning in report.warnings)


def _gallery(report: Report, pictures: list[Picture], sort: str | None) -> Iterator[str]:
    masked = not np.isnan(report.survey.labelled).all()
    orders = _ORDERS | ({"labelled": "Least labelled first"} if masked else {})
    if sort:
        orders["rank"] = f"As drawn: --sort {sort[:_NAME_LENGTH]}"
    rows = np.array([picture.row for picture in pictures])
    columns = {name: key(rows) for name, key in columns_of(report.survey).items()}
    for n, name in enumerate(columns):
        orders[f"c{n}"] = f"{name[:_NAME_LENGTH]}, ascending"
        orders[f"-c{n}"] = f"{name[:_NAME_LENGTH]}, descending"
    kinds = {"all": "All boxes", "none": "Nothing found"}
    kinds |= {f.kind: f.title[0].upper() + f.title[1:] for f in report.findings}
    yield "<nav>"
    for label, name, choices in (("Sort", "sort", orders), ("Show", "kind", kinds)):
        items = "".join(f'<option value="{k}">{escape(v)}</option>' for k, v in choices.items())
        yield f'<label>{label} <select id="{name}">{items}</select></label>'
    yield '<label>Find <input id="find" type="search" placeholder="id, volume or label"></label>'
    yield f'<output id="shown" data-boxes="{len(report.survey.fault):,}"></output>'
    for name, color in legend(pictures).items():
        yield f'<span class="key"><i style="background: rgb{color}"></i>{name}</span>'
    yield '</nav>\n<main id="gallery">'
    for rank, picture in enumerate(pictures):
        keys = {f"c{n}": values[rank] for n, values in enumerate(columns.values())}
        yield from _figure(report, picture, {"rank": rank} | keys)
    yield "</main>"


def _figure(report: Report, picture: Picture, keys: dict[str, float]) -> Iterator[str]:
    """`keys` are numbers to sort by. The script takes one that is absent for an empty cell."""
    survey, row, words = report.survey, picture.row, caption(report, picture)
    data = {
        **{name: np.clip(key, -1e308, 1e308) for name, key in keys.items() if not np.isnan(key)},
        "row": row,
        "id": words.id,
        "size": np.nan_to_num(survey.sides_mm[row].prod()),
        "inside": np.nan_to_num(survey.inside[row], nan=1),
        "labelled": np.nan_to_num(survey.labelled[row]),
        "kinds": " ".join(words.problems) or "none",
    }
    image, buffer = strip(picture), io.BytesIO()
    # Without subsampling, thin coloured lines stay sharp.
    image.save(buffer, "JPEG", quality=90, subsampling=0)
    attributes = " ".join(f'data-{name}="{escape(str(value))}"' for name, value in data.items())
    yield f"<figure {attributes}><figcaption><b>{escape(words.id)}</b>"
    yield from (f"<span>{escape(fact)}</span>" for fact in [*words.facts, *words.carried])
    level = "error" if words.fails else "warning"
    yield from (f'<em class="{level}">{escape(text)}</em>' for text in words.problems.values())
    yield (
        f'</figcaption><img alt="Views of {escape(words.id)}" width="{image.width}" '
        f'height="{image.height}" style="max-width: {image.width / _FULL_WIDTH:.1%}" '
        f'src="data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"></figure>'
    )
