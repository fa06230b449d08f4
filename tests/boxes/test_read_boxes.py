"""What a run learns of its box files as a whole: keys, encodings, and filters that keep nothing."""

import pytest

from roicrop.boxes.box_table import Space
from roicrop.options.parse import parse_options
from roicrop.planning.opening import open_plan
from tests.boxes.samples import COCO, FILES
from tests.helpers import point, write_table


def table_of(volumes, boxes, **options):
    with open_plan(parse_options(volumes, boxes, options), for_patches=False) as plan:
        return plan.table


@pytest.mark.parametrize(
    ("content", "options", "keys"),
    [
        (
            b'case,x,y,z\n007,1,2,3\n"007 ",1,2,3\nlost,?,2,3\n',
            {"space": "lps"},
            ["007", "007 ", "lost"],
        ),
        (b"case,x,y,z\n,1,2,3\n", {"space": "lps"}, [""]),
        (FILES["lndb"][0], {}, ["7"]),
        (FILES["prostatex"][0], {}, ["007"]),
        (*FILES["monai xyzxyz"], ["007.nii"]),
        (COCO, {}, ["007.nii"]),
        (FILES["fcsv"][0], {}, [""]),
    ],
)
def test_the_key_is_the_volume_as_it_was_written(tmp_path, volume, content, options, keys):
    (tmp_path / "boxes").mkdir()
    (tmp_path / "boxes/007.txt").write_bytes(content)
    assert table_of(volume, tmp_path / "boxes", **options).copy().key.tolist() == keys


@pytest.mark.parametrize("end", ["\r\n", "\r"])
@pytest.mark.parametrize(
    ("text", "rows"),
    [
        (FILES["fcsv lps"][0].decode(), [3]),
        ('Title\n\nx,y,z,space,note\n1,2,3,lps,"a\nb"\n\n4,5,6,lps,c\n', [4, 7]),
        ('{"x": 1, "y": 2, "z": 3, "space": "lps"}\n\n' * 2, [1, 3]),
    ],
)
def test_line_ends_change_nothing(tmp_path, volume, text, rows, end):
    tables = []
    for own in ("\n", end):
        (tmp_path / "boxes").write_bytes(text.replace("\n", own).encode())
        table = table_of(volume, tmp_path / "boxes")
        assert table.row.tolist() == rows
        assert (table.space == Space.LPS).all()
        tables.append([column.tolist() for column in (table.center, *table.carried.values())])
    assert tables[0] == tables[1]


def test_every_encoding_in_a_folder_is_named(tmp_path, volume):
    encodings = ["utf-8", "utf-8", "utf-8", "utf-16", "utf-32", "cp1252"]
    for n, (encoding, comma) in enumerate(zip(encodings, ",;\t,,,", strict=True)):
        text = "volume,x,y,z,name\n007,1,2,3,größe\n".replace(",", comma)
        (tmp_path / f"{n}.csv").write_bytes(text.encode(encoding))
    table = table_of(volume, tmp_path / "*.csv", space="lps")
    assert table.carried["name"].tolist() == ["größe"] * 6
    assert table.how_read.summary.endswith("UTF-16, UTF-32, Windows-1252")


def test_a_file_with_a_mark_keeps_its_encoding_beside_those_that_need_the_option(tmp_path, volume):
    for n, encoding in enumerate(["gbk", "utf-8-sig", "utf-16"]):
        (tmp_path / f"{n}.csv").write_bytes("volume,x,y,z,name\n007,1,2,3,结节\n".encode(encoding))
    table = table_of(volume, tmp_path / "*.csv", space="lps", encoding="gbk")
    assert table.carried["name"].tolist() == ["结节"] * 3


@pytest.mark.parametrize(
    ("where", "endings"),
    [
        (["name==gtv"], ["name holds 'CTV', 'F-1', 'GTV'"]),
        (["name==F-1"], []),
        (["x>-100", "name==gtv"], ["name holds 'CTV', 'F-1', 'GTV'"]),
        (["x>50"], ["x holds '1.25', '9', '10'"]),
        (["x>5", "name==F-1"], ["'9', '10'", "'GTV'"]),
    ],
)
def test_a_filter_that_keeps_no_row_lists_the_values_of_all_files(tmp_path, volume, where, endings):
    (tmp_path / "b").mkdir()
    (tmp_path / "b/007.csv").write_text("x,y,z,space,name\n10,2,3,lps,GTV\n9,2,3,lps,CTV\n")
    (tmp_path / "b/007.fcsv").write_bytes(FILES["fcsv lps"][0])
    (tmp_path / "b/007.json").write_text("[]")
    warnings = [note.message for note in table_of(volume, tmp_path / "b", where=where).notes]
    assert all(text.endswith(end) for text, end in zip(warnings, endings, strict=True))


def test_of_many_values_the_likeliest_are_listed(tmp_path, volume):
    names = [*(f"A{n}" for n in range(99)), "Liver"]
    boxes = write_table(tmp_path / "b.csv", *(point(1, 2, 3, name=name) for name in names))
    ((warning, _),) = table_of(volume, boxes, where="name==liver").notes
    assert "holds 'Liver', 'A0'" in warning
    assert warning.endswith(" and 70 more")


@pytest.mark.parametrize("start", ["x,y,z,name\n1,2,3,", "# Markups fiducial file\n" + "1," * 11])
def test_a_cell_of_megabytes_is_read(tmp_path, volume, start):
    (tmp_path / "boxes").write_text(f"{start}{'n' * 3_000_000}\n")
    table = table_of(volume, tmp_path / "boxes", space="ras")
    assert table.carried["name"].tolist() == ["n" * 3_000_000]
