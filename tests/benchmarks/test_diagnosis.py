"""A seeded few of the cases of `benchmarks/diagnosis.py`."""

import random
from importlib import import_module
from pathlib import Path

import pytest


@pytest.fixture(params=["abdomen, 3 organs", "sarcoma PET"])
def bench(request, real_data, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    script = import_module("diagnosis")
    return script.Bench(real_data, script.SCANS[request.param], tmp_path)


def test_the_first_hint_undoes_planted_mistakes(bench):
    plantings, rng = import_module("planting").plantings, random.Random(len(bench.numbers))
    # Until its header is given, a copy hides an error of one of its voxels.
    pairs = [one for one in plantings(2) if not (one.copy and (one.one_based or one.inclusive))]
    outcomes = [bench.outcome(one)[0] for one in rng.sample(plantings(1), 3) + rng.sample(pairs, 3)]
    assert set(outcomes) - {"changes nothing"} == {"first hint"}


def test_loose_boxes_get_no_hint(bench):
    for style in ("padded by 0 and 2", "padded at random", "ends jittered by 1, rounded"):
        assert bench.false_hints(style, "voxel") == []
