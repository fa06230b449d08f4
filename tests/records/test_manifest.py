import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import roicrop
from roicrop.names import distinct, safe_name
from roicrop.records.manifest import columns_of, format_number, write_manifest
from tests.helpers import corners, noise, run, tree, write_dicom, write_nifti, write_table

COLUMNS = [
    *("id", "status", "message", "patch", "mask", "volume", "box_file", "row"),
    *("center_l", "center_p", "center_s", "spacing_x", "spacing_y", "spacing_z"),
    *("inside", "covered", "box_in_patch", "fill", "affine_ras"),
]


@pytest.fixture
def crop(tmp_path):
    def crop(*rows):
        for name in "ab":
            write_nifti(tmp_path / f"in/{name}.nii", noise())
        boxes = write_table(
            tmp_path / "b.csv", *(corners(1, 1, 1, 3, 3, 3, volume="a") | row for row in rows)
        )
        roicrop.crop(tmp_path / "in", boxes, out=tmp_path / "out", size=2)
        return roicrop.read_manifest(tmp_path / "out")

    return crop


def test_rows_keep_the_box_files_order_and_count_by_volume(crop):
    rows = crop(*({"volume": name} for name in ("b", "a", "c", "b.nii", "a")))
    assert [row["id"] for row in rows] == ["b_0001", "a_0001", "c_0001", "b_0002", "a_0002"]
    assert [row["patch"] for row in rows[:3]] == [
        "patches/b/b_0001.nii.gz",
        "patches/a/a_0001.nii.gz",
        "",
    ]
    assert list(rows[0]) == [*COLUMNS, "roicrop_key"]
    assert [row["roicrop_key"] for row in rows] == ["b", "a", "c", "b.nii", "a"]


def test_clashing_columns_are_carried_under_source(crop):
    (row,) = crop({"status": "read", "source_status": "old", "roicrop_x": "1.50", "Fill": " 007"})
    carried = {"source_source_status": "read", "source_status": "old", "source_roicrop_x": "1.50"}
    assert list(row.items())[len(COLUMNS) : -1] == [*carried.items(), ("Fill", "007")]


def test_ids_become_safe_and_unique_file_names(crop, tmp_path):
    ids = ["../../up", "Box", "box", "box_2", "-rf", "$(x) y", "nul", "é" * 300, "a_0010", ""]
    rows = crop(*({"id": name} for name in ids))
    expected = [
        "_._.._up",
        "Box",
        "box_3",
        "box_2",
        "_rf",
        "__x__y",
        "_nul",
        "é" * 75,
        "a_0010",
        "a_0010_2",
    ]
    assert [row["id"] for row in rows] == expected
    assert sorted(path.name for path in (tmp_path / "out/patches/a").iterdir()) == sorted(
        f"{name}.nii.gz" for name in expected
    )
    assert "'../../up'" in rows[0]["message"]


@given(st.lists(st.text("aA_2./é\0", max_size=4)))
def test_names_are_distinct_in_any_letter_case(texts):
    names = distinct([safe_name(text) for text in texts])
    assert len({name.casefold() for name in names}) == len(texts)
    assert not any(name.startswith(".") or set(name) & set("/\0") for name in names)


def test_formulas_are_guarded_and_numbers_are_not(crop, tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(1)", "\t=1", "'=already"]
    harmless = ["-5", "+1.5e3", "-1 0 -2.5", "it's", "'quoted'", "a=b"]
    rows = crop(*({"=note": text} for text in formulas + harmless))
    assert [row["=note"] for row in rows] == formulas + harmless
    with (tmp_path / "out/manifest.csv").open(newline="") as file:
        written = list(csv.DictReader(file))
    assert [row["'=note"] for row in written] == [f"'{text}" for text in formulas] + harmless
    assert written[0]["affine_ras"].startswith("-1.5 ")


@given(st.lists(st.text("'=-1 ,\"\r\n\ta", max_size=6), min_size=2, max_size=2))
def test_reading_undoes_writing(tmp_path, cells):
    text = io.StringIO()
    write_manifest(text, columns_of(["patch"], ["a", "b"]), [[""] * len(COLUMNS) + cells + [""]])
    (tmp_path / "m.csv").write_bytes(text.getvalue().encode())
    (row,) = roicrop.read_manifest(tmp_path / "m.csv")
    assert [row["a"], row["b"]] == cells


def test_no_identity_tag_reaches_the_output(tmp_path):
    series = write_dicom(tmp_path / "ct", noise(), PatientID="MRN4417")
    roicrop.crop(series, out=tmp_path / "out", format="nii", size=2)
    everything = b"".join(filter(None, tree(tmp_path / "out").values()))
    assert [
        word for word in (b"ct_0001", b"Doe", b"19610203", b"MRN4417") if word in everything
    ] == [b"ct_0001"]


@pytest.mark.parametrize("command", ["crop", "convert"])
def test_a_column_of_floats_shows_that_in_its_first_row(volume, tmp_path, command):
    """Readers such as polars take a column's type from its first rows."""
    rows = [
        corners(2, 2, 2, 6, 6, 6, score=1.0, count=3, name="042"),
        corners(18.5, 2, 2, 25, 6, 6, score=0.25, count=4, name="1.5"),
    ]
    (boxes := tmp_path / "b.json").write_text(json.dumps(rows))
    truth = write_table(tmp_path / "t.csv", rows[0], corners(19, 2, 2, 22, 6, 6))
    table = tmp_path / "out/manifest.csv"
    options = ["-o", table.parent, "--size", 2] if command == "crop" else ["-o", table]
    assert run(command, volume, boxes, "--against", truth, *options).exit_code == 0
    whole, first = (pd.read_csv(table, nrows=n).dtypes for n in (None, 1))
    assert [c for c in whole.index if first[c].kind == "i" != whole[c].kind] == ["name"]
    assert (whole["count"].kind, table.read_text().count(",042,")) == ("i", 1)


def test_the_text_of_a_csv_file_is_carried_as_it_is(crop):
    assert [row["lesion"] for row in crop({"lesion": "1"}, {"lesion": "1.10"})] == ["1", "1.10"]


def test_a_number_has_nine_decimals_and_at_most_fifteen_digits():
    rng = np.random.default_rng(0)
    numbers = (rng.normal(size=20_000) * 10.0 ** rng.integers(-11, 11, 20_000)).tolist()
    for number in [*numbers, *map(round, numbers), 1e-4, 9.99999e-5, 999_999.999_999_999_9, -0.0]:
        assert format_number(number) == f"{round(number, 9) + 0.0:.15g}"
