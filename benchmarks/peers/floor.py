"""Only the compression: `python floor.py SCANS BOXES OUT PATCH`, with isal, on all the cores.

Each gzipped scan is inflated to its checksum and thrown away. For each box, the bytes of the
patch file PATCH are deflated. Nothing is sampled or written.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from isal import igzip
from job import scans_with_points


def inflate(path):
    scratch = bytearray(1 << 18)
    with igzip.open(path) as stream:
        while stream.readinto(scratch):
            pass


def deflate(patch):
    igzip.compress(patch, 1)


scans = scans_with_points()
patch = igzip.decompress(Path(sys.argv[4]).read_bytes())
with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
    tasks = [pool.submit(inflate, path) for path, _ in scans if path.suffix == ".gz"]
    tasks += [pool.submit(deflate, patch) for _, points in scans for _ in points]
for task in tasks:
    task.result()
