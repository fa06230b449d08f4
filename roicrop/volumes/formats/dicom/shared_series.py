"""What a folder holds, left in a run's output folder for its other shards.

Rows that name UIDs can be matched only by the headers of all files, and every shard matches all
rows. With these notes, a folder is opened by one shard, and only listed by the others.
"""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path

from roicrop.volumes.cache import Cache, CacheEntry
from roicrop.volumes.formats.dicom.file_records import Series
from roicrop.volumes.formats.dicom.found_series import FoundSeries
from roicrop.volumes.formats.dicom.header_cache import settled_stamps, version_of

_MAX_BYTES = 1 << 30


def shared_series(
    notes: Path, source: Path, paths: list[str], read: Callable[[], list[FoundSeries]]
) -> list[FoundSeries]:
    """Return what `read` gives for the files, from another shard's note if none has changed."""
    try:
        notes.mkdir(parents=True, exist_ok=True)
    except OSError:
        return read()  # the run is about to find that it cannot write, and to say so
    if (stamps := settled_stamps(paths)) is None:
        return read()
    name = f"series-{_digest(os.fsencode(source.absolute())).hex()}"
    stamp = _digest(json.dumps(version_of(paths, stamps)).encode())
    # It lies directly in the folder, whose loose files go when the shards are merged.
    entry = CacheEntry(Cache(notes), notes / name, stamp, _MAX_BYTES)
    if content := entry.load():
        return [
            FoundSeries(
                Series(*series), files, screenshot, tuple(map(source.joinpath, loose)), *rest
            )
            for series, files, screenshot, loose, *rest in json.loads(content)
        ]
    found = read()
    # A file may look damaged only because of a passing fault, such as in the network.
    if not any(each.damaged for each in found):
        rows = [(*each[:3], [path.name for path in each.loose], *each[4:]) for each in found]
        entry.save(json.dumps(rows).encode())
    return found


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16).digest()
