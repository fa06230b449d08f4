"""The contact sheet: every picture with its caption, in one PNG."""

import io
import math
import re

from PIL import Image, ImageDraw
from PIL.PngImagePlugin import PngInfo

from roicrop.commands.check.pictures.captions import Caption, caption
from roicrop.commands.check.pictures.drawing import Color, font, legend, strip
from roicrop.commands.check.pictures.views import Picture
from roicrop.commands.check.report import Report

# Tells our own sheets and pages, which may be replaced, from other files.
MAKER = "roicrop check"

_MARGIN = 16
_LINE = 22
_MIN_WIDTH = 780
_INK: Color = (20, 24, 32)
_FAINT: Color = (90, 98, 112)
_ERROR: Color = (190, 30, 20)
_WARNING: Color = (160, 90, 0)


def contact_sheet(report: Report, pictures: list[Picture]) -> bytes:
    strips = [strip(picture) for picture in pictures]
    captions = [caption(report, picture) for picture in pictures]
    width = max(_MIN_WIDTH, *(image.width for image in strips))
    height = _LINE * (1 + any(c.problems for c in captions)) + strips[0].height + _MARGIN
    # Long sheets fold into columns, so that a viewer need not shrink them to a ribbon.
    columns = max(1, round(math.sqrt(len(strips) * height / width)))
    rows = math.ceil(len(strips) / columns)
    top = _MARGIN + (_LINE * len(report.hints) + _MARGIN // 2 if report.hints else 0)

    size = (_MARGIN + columns * (width + _MARGIN), top + rows * height + _LINE + _MARGIN // 2)
    sheet = Image.new("RGB", size, "white")
    pen = ImageDraw.Draw(sheet)
    for n, hint in enumerate(report.hints):
        _write(pen, _MARGIN, _MARGIN + n * _LINE, size[0] - _MARGIN, hint, _ERROR, 16)
    for n, (image, words) in enumerate(zip(strips, captions, strict=True)):
        x, y = _MARGIN + n % columns * (width + _MARGIN), top + n // columns * height
        _write_caption(pen, x, y, x + width, words)
        sheet.paste(image, (x, y + height - image.height - _MARGIN))

    x, y = _MARGIN, top + rows * height
    for name, color in legend(pictures).items():
        pen.rectangle((x, y + 7, x + 22, y + 10), color)
        x = _write(pen, x + 28, y, size[0], name, _FAINT, 14) + 20

    info = PngInfo()
    info.add_text("Software", MAKER)
    buffer = io.BytesIO()
    sheet.save(buffer, "PNG", pnginfo=info, compress_level=3)
    return buffer.getvalue()


def _write_caption(pen: ImageDraw.ImageDraw, x: int, y: int, right: int, words: Caption) -> None:
    after = _write(pen, x, y, (x + right) // 2, words.id, _INK, 16)
    _write(pen, after + 14, y, right, " | ".join([*words.facts, *words.carried]), _FAINT, 14)
    color = _ERROR if words.fails else _WARNING
    _write(pen, x, y + _LINE, right, "; ".join(words.problems.values()), color, 14)


def _write(
    pen: ImageDraw.ImageDraw, x: int, y: int, right: int, text: str, color: Color, size: int
) -> int:
    """Write one line that ends before `right`, and return where it ends."""
    # Pillow's own font has few letters. An escape tells more than an empty square.
    text = "".join(c if " " <= c <= "~" else ascii(c)[1:-1] for c in text[:400])
    face = font(size)
    # It also sets words close and joins two hyphens into a dash, so each gets a little room.
    for part in re.findall(r"[^ -]{1,12}|.", text):
        width = round(pen.textlength(part, face)) + {" ": 2, "-": 1}.get(part, 0)
        if x + width > right - size:
            pen.text((x, y + 14), "...", color, face, "ls")
            return x + size
        pen.text((x, y + 14), part, color, face, "ls")
        x += width
    return x
