"""Make the sample data: a chest phantom as NIfTI and DICOM, its label map, and a box file.

    python sample_data/make.py [FOLDER]

The phantom is drawn from ellipsoids and tubes, with seeded noise. It shows no real person.
"""

import csv
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from scipy import ndimage

SHAPE = (192, 144, 80)
SPACING_MM = np.array([1.8, 1.7, 3.2])
# The middle of the chest, in LPS mm. It is off centre, so that an LPS/RAS slip shows.
CENTER_MM = np.array([14.0, -142.0, -180.0])

RIGHT_LUNG, LEFT_LUNG, HEART, SPINE, NODULE = 1, 2, 3, 4, 5

# Name, centre from the middle of the chest (left, back, up), diameter in mm, and HU.
NODULES = [
    ("solid", (-78, 22, 38), 24, 45),
    ("small", (84, 34, -12), 12, 30),
    ("ground glass", (-62, -28, -8), 20, -380),
    ("calcified", (66, 8, 66), 14, 520),
]

POINTS = (np.moveaxis(np.indices(SHAPE), 0, -1) - (np.array(SHAPE) - 1) / 2) * SPACING_MM
X, Y, Z = np.moveaxis(POINTS, -1, 0)


def blob(center, radii, power=2.0):
    return (np.abs((POINTS - center) / radii) ** power).sum(axis=-1) <= 1


def column(center_xy, radii_xy, power=2.0):
    return blob((*center_xy, 0), (*radii_xy, np.inf), power)


def draw_tube(into, start, end, radius):
    """Raise `into` to the share of each voxel that a tube covers."""
    middle = (np.array(SHAPE) - 1) / 2
    low = np.floor((np.minimum(start, end) - radius - 3) / SPACING_MM + middle).astype(int)
    high = np.ceil((np.maximum(start, end) + radius + 3) / SPACING_MM + middle).astype(int)
    near = tuple(slice(max(a, 0), max(b + 1, 0)) for a, b in zip(low, high, strict=True))
    offset, axis = POINTS[near] - start, np.subtract(end, start)
    along = np.clip(offset @ axis / (axis @ axis), 0, 1)
    distance = np.linalg.norm(offset - along[..., None] * axis, axis=-1)
    into[near] = np.maximum(into[near], np.clip((radius - distance) / 2 + 0.5, 0, 1))


def grow_vessels(into, rng, start, direction, radius):
    if radius < 0.55:
        return
    end = start + direction / np.linalg.norm(direction) * (10 + 5 * radius)
    draw_tube(into, start, end, radius)
    for _ in range(2):
        turned = direction / np.linalg.norm(direction) + rng.normal(0, 0.5, 3)
        grow_vessels(into, rng, end, turned, radius * rng.uniform(0.6, 0.78))


def draw_phantom(rng):
    """Return HU and labels, indexed [left, back, up]."""
    hu, labels = np.full(SHAPE, -1000.0), np.zeros(SHAPE, np.uint8)
    body = column((0, 0), (160, 106), 2.5)
    hu[body] = -95
    hu[column((0, 1), (149, 96), 2.5)] = 45

    cage = blob((0, 0, -45), (136, 86, 190), 2.4)
    ribs = cage & ~blob((0, 0, -45), (128, 78, 182), 2.4) & ((Z - 0.3 * Y) % 27 < 12)
    hu[ribs & (np.abs(X) > np.where(Y > 0, 24, 55))] = 620
    hu[blob((0, -80, 20), (15, 6, 80), 3)] = 420

    heart = blob((20, -24, -32), (56, 44, 50))
    aorta = column((17, 30), (12, 12)) & (Z < 70)
    between = column((0, 52), (27, 42)) | column((0, -10), (19, 80)) | heart | aorta
    between = ndimage.binary_dilation(between, iterations=2)
    domes = blob((-58, -5, -135), (90, 95, 68)) | blob((62, -5, -145), (85, 95, 62))
    inner = blob((0, 0, -45), (125, 75, 178), 2.4) & ~between & ~domes
    hu[domes & cage & ~ribs] = 62
    hu[heart], hu[aorta], labels[heart] = 150, 190, HEART

    vessels, airways = np.zeros(SHAPE), np.zeros(SHAPE)
    draw_tube(airways, (0, 2, 140), (0, 6, 42), 8.5)
    for side, label in ((-1, RIGHT_LUNG), (1, LEFT_LUNG)):
        labels[inner & blob((side * 62, 2, -35), (68, 88, 152), 2.3)] = label
        draw_tube(airways, (0, 6, 42), (side * 36, 12, 14), 5.5)
        for direction in (
            (0.5, 0, 1),
            (1, -0.8, 0),
            (1, 0.7, 0.2),
            (0.6, 0.5, -1),
            (1, -0.1, -0.6),
        ):
            grow_vessels(
                vessels, rng, np.array([side * 32, 8, 8]), np.multiply(direction, (side, 1, 1)), 3.6
            )
    lungs = np.isin(labels, (RIGHT_LUNG, LEFT_LUNG))
    hu[lungs] = (-860 + 900 * vessels)[lungs]
    hu += airways * (-1000 - hu)

    vertebra = Z % 27 < 21
    arch = column((0, 73), (15, 13)) & ~column((0, 72), (8, 7)) | column((0, 89), (3.5, 9))
    bone = (
        column((0, 50), (19, 15)) | arch | column((0, 76), (32, 3.5)) & (np.abs(X) > 9)
    ) & vertebra
    hu[column((0, 50), (18, 14))] = 90
    hu[bone], labels[bone] = 640, SPINE
    hu[column((0, 50), (16, 12)) & vertebra] = 260

    for _, center, diameter, value in NODULES:
        nodule = blob(center, np.full(3, diameter / 2))
        hu[nodule], labels[nodule] = np.maximum(hu[nodule], value), NODULE

    hu = ndimage.gaussian_filter(hu, (0.6, 0.6, 0.35)) + body * rng.normal(0, 5, SHAPE)
    return np.clip(np.rint(hu / 4) * 4, -1024, None).astype(np.int16), labels


def save_nifti(path, array):
    """Store it as most converters do: rows from back to front (LAS)."""
    lps = np.diag([*SPACING_MM * (1, -1, 1), 1])
    lps[:3, 3] = CENTER_MM + POINTS[0, -1, 0]
    ras = np.diag([-1, -1, 1, 1]) @ lps
    image = nib.Nifti1Image(array[:, ::-1], ras)
    image.set_qform(ras, "scanner")
    image.set_sform(ras, "scanner")
    image.header.set_xyzt_units("mm")
    nib.save(image, path)


def save_dicom(folder, hu):
    """The same voxels, deflated to keep the folder small."""
    folder.mkdir(exist_ok=True)

    def made_up_uid(name):
        return uid.generate_uid(entropy_srcs=["roicrop phantom", name])

    for k in range(SHAPE[2]):
        image = Dataset()
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
        image.SOPClassUID, image.SOPInstanceUID = uid.CTImageStorage, made_up_uid(str(k))
        image.StudyInstanceUID, image.SeriesInstanceUID = made_up_uid("study"), made_up_uid("ct")
        image.FrameOfReferenceUID = made_up_uid("frame")
        image.PatientName, image.PatientID, image.Modality = "Phantom^Chest", "PHANTOM", "CT"
        image.SeriesNumber, image.SeriesDescription = 1, "Chest phantom"
        image.InstanceNumber = k + 1
        image.ImagePositionPatient = [f"{n:.3f}" for n in CENTER_MM + POINTS[0, 0, k]]
        image.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        image.PixelSpacing, image.SliceThickness = list(SPACING_MM[1::-1]), SPACING_MM[2]
        image.RescaleSlope, image.RescaleIntercept = 4, -1024
        stored = ((hu[:, :, k].T + 1024) // 4).astype(np.uint16)
        image.set_pixel_data(stored, "MONOCHROME2", 12, generate_instance_uid=False)
        image.save_as(folder / f"{k + 1:03d}.dcm", enforce_file_format=True)


def save_boxes(path):
    with path.open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["id", "cx", "cy", "cz", "size_x", "size_y", "size_z", "space", "finding"])
        for number, (name, center, diameter, _) in enumerate(NODULES, 1):
            numbers = [*(CENTER_MM + center), *[diameter + 16] * 3]
            table.writerow([f"nodule_{number}", *(f"{n:g}" for n in numbers), "lps", name])


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    hu, labels = draw_phantom(np.random.default_rng(0))
    save_nifti(folder / "ct.nii.gz", hu)
    save_nifti(folder / "labels.nii.gz", labels)
    save_dicom(folder / "dicom", hu)
    save_boxes(folder / "boxes.csv")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
