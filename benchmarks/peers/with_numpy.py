"""The expert's script, which checks nothing: the bound for a tool that checks everything.

It knows that these scans are int16 and run along L, P and S, and that the boxes lie inside them.
It maps plain files, stops inflating at the last slice needed, and resamples by three matrix
products. So it cannot rotate.
"""

import os
import struct

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from isal import isal_zlib
from job import SIDE, on_a_pool

NIFTI_BYTES = 352


def weights(first_mm, origin_mm, step_mm):
    """Return the voxels that an axis of a patch needs, and the matrix that resamples them."""
    at = (first_mm + np.arange(SIDE) - origin_mm) / step_mm
    needed = np.arange(int(at.min()), int(at.max()) + 2)
    matrix = np.maximum(0, 1 - np.abs(at[:, None] - needed)).astype(np.float32)
    return slice(needed[0], needed[-1] + 1), matrix


def write_patches(boxes, origin, spacing, read):
    """`read` takes the slice after the last one needed, and returns what gives a box's voxels."""
    plans = [list(map(weights, box.first_voxel_mm, origin, spacing)) for box in boxes]
    voxels_at = read(max(plan[2][0].stop for plan in plans))
    for box, ((x, along_x), (y, along_y), (z, along_z)) in zip(boxes, plans, strict=True):
        block = along_y @ (voxels_at((z, y, x)).astype(np.float32) @ along_x.T)
        patch = along_z @ block.reshape(len(block), -1)
        box.out.write_bytes(isal_zlib.compress(header(box) + patch.tobytes(), 1, wbits=31))


def header(box):
    block, (left, back, up) = bytearray(NIFTI_BYTES), box.first_voxel_mm
    struct.pack_into("<i", block, 0, 348)
    struct.pack_into("<8h", block, 40, 3, SIDE, SIDE, SIDE, 1, 1, 1, 1)
    struct.pack_into("<3h9f", block, 70, 16, 32, 0, *[1] * 8, NIFTI_BYTES)
    struct.pack_into("<h", block, 254, 1)
    struct.pack_into("<12f", block, 280, -1, 0, 0, -left, 0, -1, 0, -back, 0, 0, 1, up)
    block[344:348] = b"n+1\0"
    return bytes(block)


def mapped(path, offset, shape):
    return np.memmap(path, np.int16, "r", offset, tuple(shape[::-1])).__getitem__


def inflated(path, start, wbits, offset, shape):
    """`start` is where the stream starts in the file, and `offset` where its voxels do."""
    count, packed = int(np.prod(shape)), np.memmap(path, np.uint8, "r", start)
    voxels, done = np.empty(offset + 2 * count, np.uint8), 0
    stream = isal_zlib.decompressobj(wbits)
    for at in range(0, len(packed), 1 << 16):
        piece = np.frombuffer(stream.decompress(packed[at : at + (1 << 16)]), np.uint8)
        piece = piece[: len(voxels) - done]
        voxels[done : done + len(piece)] = piece
        if (done := done + len(piece)) == len(voxels):
            break
    return voxels[offset:].view(np.int16).reshape(shape[::-1]).__getitem__


def cut_nifti(path, boxes):
    with path.open("rb") as file:
        block = file.read(1 << 16)
    if path.suffix == ".gz":
        block = isal_zlib.decompressobj(31).decompress(block)
    width, height, _ = struct.unpack_from("<3h", block, 42)
    to_lps = np.frombuffer(block, "<f4", 12, 280).reshape(3, 4) * [[-1.0], [-1], [1]]

    def read(depth):
        if path.suffix == ".gz":
            return inflated(path, 0, 31, NIFTI_BYTES, (width, height, depth))
        return mapped(path, NIFTI_BYTES, (width, height, depth))

    write_patches(boxes, to_lps[:, 3], to_lps.diagonal(), read)


def cut_meta_image(path, boxes):
    fields = {}
    with path.open("rb") as file:
        while "ElementDataFile" not in fields:
            key, _, *fields[key] = file.readline().decode().split()
        start = file.tell()
    width, height, _ = map(int, fields["DimSize"])

    def read(depth):
        if path.suffix == ".mha":
            return inflated(path, start, 15, 0, (width, height, depth))
        return mapped(path.with_name(*fields["ElementDataFile"]), 0, (width, height, depth))

    origin, spacing = (np.array(fields[key], float) for key in ("Offset", "ElementSpacing"))
    write_patches(boxes, origin, spacing, read)


def cut_dicom(folder, boxes):
    import dicomsdl

    files = [dicomsdl.open(str(path)) for path in folder.iterdir()]
    if len(files) > 1:
        frames = [(file.ImagePositionPatient, file, 0) for file in files]
        pixel_mm = files[0].PixelSpacing
    else:
        groups = files[0].PerFrameFunctionalGroupsSequence
        positions = [group.PlanePositionSequence[0].ImagePositionPatient for group in groups]
        frames = [(position, files[0], n) for n, position in enumerate(positions)]
        pixel_mm = files[0].SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing
    frames.sort(key=lambda frame: frame[0][2])
    decoded = {}

    def voxels_at(region):
        for k in range(region[0].start, region[0].stop):
            if k not in decoded:
                decoded[k] = pixels_of(*frames[k][1:])
        return np.stack([decoded[k][region[1:]] for k in range(region[0].start, region[0].stop)])

    spacing = *pixel_mm[::-1], frames[1][0][2] - frames[0][0][2]
    write_patches(boxes, frames[0][0], spacing, lambda depth: voxels_at)


def pixels_of(file, frame):
    syntax = file.TransferSyntaxUID
    if not syntax.startswith("1.2.840.10008.1.2.4."):
        return file.pixelData(frame, storedvalue=True)
    import imagecodecs

    decode = imagecodecs.ljpeg_decode if syntax.endswith(".70") else imagecodecs.jpeg2k_decode
    packed = file.getDataElement("PixelData").toPixelSequence().encodedFrameData(frame)
    return decode(packed).view(np.int16)


def cut(path, boxes):
    if path.is_dir():
        cut_dicom(path, boxes)
    elif path.suffix in (".mhd", ".mha"):
        cut_meta_image(path, boxes)
    else:
        cut_nifti(path, boxes)


on_a_pool(cut)
