"""What each peer is asked: `python SCRIPT SCANS BOXES OUT` cuts a patch around each LPS point."""

import csv
import sys
from collections import defaultdict
from pathlib import Path

SIDE = 64  # voxels of 1 mm


def scans_with_points():
    """Return each scan's path with its points, and for each point the file to write."""
    scans, boxes, out = map(Path, sys.argv[1:4])
    out.mkdir()
    found = defaultdict(list)
    with boxes.open(newline="") as file:
        for row in csv.DictReader(file):
            center = [float(row[axis]) for axis in "xyz"]
            found[scans / row["volume"]].append((center, out / f"{row['id']}.nii.gz"))
    return list(found.items())
