import io
import tarfile

import pytest

from roicrop.store.formats.tar_members import read_member

MEMBERS = {
    "a.npy": b"a" * 511,
    "n" * 100: b"",
    "long" * 40 + ".npy": b"b" * 512,
    "naïve path=x.npy": b"c" * 513,
    **{f"{n}.json": b"%d" % n for n in range(300)},
}


@pytest.fixture
def shard(tmp_path):
    with tarfile.open(tmp_path / "shard.tar", "w", format=tarfile.PAX_FORMAT) as tar:
        for name, data in MEMBERS.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return tmp_path / "shard.tar"


def test_every_member_is_found(shard):
    assert {name: read_member(shard, name) for name in MEMBERS} == MEMBERS
    with pytest.raises(KeyError):
        read_member(shard, "absent.npy")


def test_only_the_wanted_header_is_parsed(shard, monkeypatch):
    parsed, parse = [], tarfile.TarInfo.fromtarfile
    monkeypatch.setattr(tarfile.TarInfo, "fromtarfile", lambda tar: parsed.append(1) or parse(tar))
    assert read_member(shard, "299.json") == b"299"
    assert len(parsed) == 1


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: data[:600],
        lambda data: data[:300],
        lambda data: data[:124] + b"-" + data[125:],
        lambda data: data[:134] + b"6" + data[135:],  # a size that only the checksum gives away
    ],
)
def test_damage_is_an_error(shard, spoil):
    shard.write_bytes(spoil(shard.read_bytes()))
    with pytest.raises(ValueError, match=r"header|data|checksum"):
        read_member(shard, "a.npy")
