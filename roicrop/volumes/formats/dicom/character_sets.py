"""Text in the character sets that a DICOM header can state (PS3.3, C.12.1.1.2)."""

import re

# These bytes are ASCII in every character set, which that of "~" is not.
_PLAIN = re.compile(rb"[\0 -}]*")
_SINGLE_BYTE = {
    "6": "latin-1",
    "13": "shift_jis",
    "100": "latin-1",
    "101": "iso8859-2",
    "109": "iso8859-3",
    "110": "iso8859-4",
    "126": "iso8859-7",
    "127": "iso8859-6",
    "138": "iso8859-8",
    "144": "iso8859-5",
    "148": "iso8859-9",
    "166": "tis-620",
}
CODECS = {
    "": "latin-1",
    "ISO_IR 192": "utf-8",
    "GB18030": "gb18030",
    "GBK": "gbk",
    "ISO 2022 IR 87": "iso2022_jp",
    "ISO 2022 IR 149": "euc_kr",
    "ISO 2022 IR 159": "iso2022_jp_2",
    **{f"ISO_IR {number}": codec for number, codec in _SINGLE_BYTE.items()},
    **{f"ISO 2022 IR {number}": codec for number, codec in _SINGLE_BYTE.items()},
}
# The escapes that switch between them in Japanese and Korean text.
_ESCAPE = re.compile(rb"(\x1b(?:\$[()]?|[()-]).)")
_SWITCHES = {
    b"\x1b(B": "latin-1",
    b"\x1b-A": "latin-1",
    b"\x1b(J": "shift_jis",
    b"\x1b)I": "shift_jis",
    b"\x1b$B": "iso2022_jp",
    b"\x1b$(D": "iso2022_jp_2",
    b"\x1b$)C": "euc_kr",
}


def decoded(data: bytes, character_set: bytes) -> str:
    """Raises ValueError or KeyError where the text or its character set is not understood."""
    names = character_set.decode("latin-1").rstrip("\0 ")
    if _PLAIN.fullmatch(data) and "\0" not in names:
        return data.decode("ascii")
    stated = [CODECS[name] for name in names.split("\\")]
    first, *rest = _ESCAPE.split(data)
    text: str = first.decode(stated[0])
    for escape, part in zip(rest[::2], rest[1::2], strict=True):
        codec = _SWITCHES[escape]
        if codec not in (*stated, "latin-1"):
            raise ValueError
        # Python's own ISO 2022 codecs need to see the escape.
        text += (escape + part if codec.startswith("iso2022") else part).decode(codec)
    return text
