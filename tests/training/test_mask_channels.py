"""Groups of labels as the channels of a batch's mask."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import roicrop
from tests.helpers import SHAPE, corners, noise, write_nifti


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.stand_in)])
def test_the_sampler_gives_channels_of_the_scans_that_a_table_picks(device, request):
    if device == "cuda":
        request.getfixturevalue("stand_in")
    labels = {"a": noise(seed=1) % 4, "b": noise(seed=2) % 4}
    (batch,) = roicrop.PatchSampler(
        dict.fromkeys(labels, (noise(), np.eye(4))),
        mask={name: (own, np.eye(4)) for name, own in labels.items()},
        mask_labels="whole=1+2+3,core=2+3,rim=3",
        mask_channels=True,
        join={"case": ["a", "b"], "split": ["val", "train"], "grade": [3, 4]},
        where="split==train",
        label="grade",
        size=SHAPE,
        spacing="native",
        device=device,
    )
    assert batch["label"].tolist() == [4]
    assert_array_equal(batch["mask"].cpu(), [[labels["b"] >= lowest for lowest in (1, 2, 3)]])


@pytest.mark.parametrize("anywhere", [None, 1])
def test_a_batch_names_the_channels_that_its_scans_lack(tmp_path, anywhere):
    for name, organs in {"a": ["liver", "spleen"], "b": ["liver", "aorta"]}.items():
        write_nifti(tmp_path / f"scans/{name}.nii", noise())
        for organ in organs:
            write_nifti(tmp_path / f"masks/{name}/{organ}.nii", np.ones(SHAPE, np.uint8))
    (batch,) = roicrop.PatchSampler(
        tmp_path / "scans",
        [corners(1, 1, 1, 4, 4, 4, volume=name) for name in "ab"],
        mask=tmp_path / "masks",
        mask_channels=True,
        anywhere=anywhere,
        size=2,
        batch_size=2,
        shuffle=False,
    )
    assert batch["row"]["roicrop_undrawn"] == ["aorta", "spleen"]
