"""One box file: its text, its format by content or `--preset`, and whether it is only a note."""

import codecs
import io
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from roicrop import files
from roicrop.boxes.box_table import BoxTable
from roicrop.boxes.formats import FORMATS, BoxContainer, ListedFormat
from roicrop.boxes.tabular.cells import Cells, looks_numeric
from roicrop.errors import BoxFileError, reason
from roicrop.files.framing import GZIP_MAGIC
from roicrop.files.text import guess_text
from roicrop.frozen import frozen
from roicrop.options.box_options import BoxOptions
from roicrop.options.column_roles import CENTER, FIRST, POINT, role_of
from roicrop.regions.box_regions import BoxRegions
from roicrop.regions.sources import find_source
from roicrop.runtime.workers import Workers

if TYPE_CHECKING:
    from roicrop.boxes.tabular.json_records import JsonText
    from roicrop.regions.region import ReferredScan
    from roicrop.regions.scan import Scan


MAX_BYTES = 2 << 30

# What comes before the colon in `Age: 63` or `"age": 63`, or before an equals sign.
_KEY = re.compile(r"""([^\W\d][\w -]{0,60})["']?\s{0,9}[:=]""")
_CELL = re.compile(r"""[^\s,;|()\[\]"']+""")
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*([\[{\]"]|[-\d.]+\s*[,\]]))')
_POSITION = {*FIRST, *CENTER, *POINT}


class NotTextError(BoxFileError):
    """A file is in no known format, and in none of the encodings that are guessed."""

    @staticmethod
    def hint_with(option: str) -> str:
        return f"Save it as CSV in UTF-8, or as xlsx, or name its encoding with {option}."


def too_large(path: Path) -> BoxFileError:
    return BoxFileError(
        f"{path} is over 2 GiB once unpacked, the limit for a box file.", "Split it."
    )


def read_bytes(path: Path) -> bytes:
    """Return the content, inflated if it is gzipped."""
    if files.status(path).size > MAX_BYTES:
        raise too_large(path)
    # A pipe has no size to check beforehand.
    data = files.read_bytes(path, -1 if files.is_file(path) else MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise too_large(path)
    if not data.startswith(GZIP_MAGIC):
        return data
    import gzip

    try:
        # Measured first, so that a small file cannot make us hold a large one.
        with gzip.open(io.BytesIO(data)) as stream:
            if stream.seek(MAX_BYTES + 1) > MAX_BYTES:
                raise too_large(path)
        return gzip.decompress(data)
    except (OSError, EOFError, zlib.error) as error:
        raise BoxFileError(f"{path} is damaged: {reason(error)}.", "Copy it again.") from error


def decode(path: Path, data: bytes, stated: str | None) -> tuple[str, str]:
    """Return the text, and its encoding's usual name. `stated` is `--encoding`."""
    # A mark leaves no doubt, and a folder may hold such files beside those that need the option.
    if data.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        stated = None
    try:
        text, encoding = (data.decode(stated), stated) if stated else guess_text(data)
    except UnicodeError as error:
        raise BoxFileError(
            f"{path} is not {stated} text: {reason(error)}.", "Check --encoding."
        ) from error
    if encoding is None or "\0" in text:
        raise NotTextError(
            f"{path} is no box file that roicrop reads: it starts with {data[:16]!r}, and is not "
            "text in UTF-8, UTF-16 or Windows-1252.",
            NotTextError.hint_with("--encoding"),
        )
    name = re.sub("-(LE|BE|SIG)$", "", codecs.lookup(encoding).name.upper())
    # Joined files have byte-order marks in the middle, and DOS programs end a file with Ctrl-Z.
    text = text.replace("\ufeff", "").removesuffix("\x1a")
    return _with_line_feeds(text), name.replace("CP125", "Windows-125")


def _with_line_feeds(text: str) -> str:
    """Turn the kind of line end that comes first into LF. Another kind may be a cell's own."""
    first = re.search(r"\r\n?|\n", text)
    if first is None or first[0] == "\n":
        return text
    text = text.replace("\r\n", "\n")
    return text.replace("\r", "\n") if first[0] == "\r" else text


class UnreadFormatError(BoxFileError):
    """A file in a known format that roicrop does not read. In a folder, it is passed over."""


@dataclass
class BoxFile:
    """All that a format is given: a file, what it holds, and the user's options."""

    path: Path
    options: BoxOptions
    workers: Workers
    # Takes what the file says of its scan, and returns that. It is None if the volume is absent
    # or unreadable, which planning reports for each row.
    own_volume: "Callable[[ReferredScan], Scan | None]"
    regions: BoxRegions | None = None  # the run's
    mask_name: str | None = None  # for a file in a folder of masks
    container: BoxContainer | None = None
    cells: Cells | None = None  # of a table in memory, or of a Parquet file
    text: str = ""  # of a text file that is not JSON
    encoding: str = "UTF-8"
    json: "JsonText | None" = None
    document: Any = None  # the value of a pickle, or of JSON that is one object

    def release(self) -> None:
        """Let go of what the file holds, to leave room in memory for the table made from it."""
        self.text, self.json, self.document = "", None, None

    def require_preset(self, *presets: str) -> None:
        if self.options.preset not in (None, *presets):
            raise BoxFileError(
                f"{self.path} can only be read as {presets[0]}, not as {self.options.preset}.",
                "Leave --preset out.",
            )

    def refuse_region_option(self, option: str, value: object) -> None:
        if value is not None and value is not False:
            raise BoxFileError(
                f"{option} is for label maps, and {self.path} is not one.",
                "To filter rows, use --where.",
            )


@frozen
class BoxFormat:
    """A reader of boxes. Each module in `formats` has one, named FORMAT."""

    # Returns None for a file that turns out to hold no boxes of any format, such as a DICOM image.
    read: Callable[[BoxFile], BoxTable | None]
    # Asked only of files in one of its containers, and only if `--preset` names no format.
    recognizes: Callable[[BoxFile], bool] = lambda file: True


def read_box_file(file: BoxFile) -> BoxTable | None:
    file.container = load(file)
    table = _choose_format(file).read(file)
    if table is not None and file.encoding != "UTF-8":
        table.how_read.summary += f"; text in {file.encoding}"
        table.how_read.encodings = (file.encoding,)
    return table


def _choose_format(file: BoxFile) -> BoxFormat:
    """If none is named or recognised, return the most general, which says what is wrong."""
    preset = file.options.preset
    for module, listed in reversed(FORMATS.items()):
        if file.container in listed.containers and (preset or _may_be(file, listed)):
            chosen: BoxFormat = import_module(f"roicrop.boxes.formats.{module}").FORMAT
            if (preset in listed.presets) if preset else chosen.recognizes(file):
                break
    return chosen


def _may_be(file: BoxFile, listed: ListedFormat) -> bool:
    """Tell what can be told without importing the format."""
    return (
        file.container is not BoxContainer.TEXT
        or file.text.startswith(listed.text_start)
        or file.path.suffix.lower() in listed.suffixes
    )


def load(file: BoxFile) -> BoxContainer:
    """Fill in what the file holds. Regions and workbooks are left for their formats to open."""
    path, options = file.path, file.options
    if not file.cells and (fault := files.archive_fault(path)):
        raise UnreadFormatError(fault.message, fault.hint)
    if (file.regions and path in file.regions.reader.in_memory) or find_source(path):
        return BoxContainer.REGIONS
    file.refuse_region_option("--components", options.components)
    file.refuse_region_option("--labels", options.labels)
    file.refuse_region_option("--min-voxels", options.min_voxels)
    file.refuse_region_option("--union", options.union)
    file.refuse_region_option("--largest", options.largest)
    if file.cells:
        return BoxContainer.CELLS

    data = read_bytes(path)
    if data.startswith(b"PK\3\4"):
        return BoxContainer.WORKBOOK
    if data.startswith(b"PAR1") and b"\0" in data:  # a CSV file may start so too
        from roicrop.boxes.tabular.arrow_tables import read_parquet

        file.cells = file.workers.call(read_parquet, path, data)
        return BoxContainer.CELLS
    if data.startswith(b"\x80"):
        from roicrop.boxes.pickles import load_plain

        file.document = load_plain(path, data)
        return BoxContainer.PICKLE
    text, file.encoding = decode(path, data, options.encoding)
    del data
    if looks_like_json(text) or (path.suffix.lower() in (".json", ".jsonl") and text.strip()):
        from roicrop.boxes.tabular import json_records

        file.json = json_records.JsonText(path, text)
        file.document = file.json.document
        return BoxContainer.JSON
    file.text = text
    return BoxContainer.TEXT


def is_note(path: Path, encoding: str | None) -> bool:
    """Whether it is text in which nothing could be a position.

    In doubt it is no note: boxes that were passed over would leave their scan looking clean.
    """
    try:
        text, _ = decode(path, read_bytes(path), encoding)
    except (BoxFileError, OSError):
        return False
    if text.startswith("PK\3\4"):  # the start of a workbook
        return False
    if any(role_of(key) in _POSITION for key in _KEY.findall(text)):
        return False
    if looks_like_json(text):
        return "[" not in text
    return not any(_may_be_a_row(line) for line in text.splitlines())


def _may_be_a_row(line: str) -> bool:
    """A row has three numbers side by side, or as half of its cells, or two and nothing else."""
    numeric = list(map(looks_numeric, _CELL.findall(line)))
    count = sum(numeric)
    if _KEY.match(line.strip()) and count <= 3:  # such as `Spacing: 0.7 0.7 2.5`
        return False
    side_by_side = any(all(numeric[n : n + 3]) for n in range(len(numeric) - 2))
    return side_by_side or count >= max(3, len(numeric) / 2) or count == len(numeric) == 2


def looks_like_json(text: str) -> bool:
    return bool(_JSON_START.match(text))
