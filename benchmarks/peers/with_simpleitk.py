"""Read each scan once and resample its boxes. With --pool, a process for each core does so."""

import multiprocessing
import os
import sys

import SimpleITK as sitk
from job import SIDE, scans_with_points


def read(path):
    if path.is_dir():
        return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)))
    return sitk.ReadImage(path)


def cut(path, points):
    image = read(path)
    for center, out in points:
        patch = sitk.Resample(
            image,
            size=[SIDE] * 3,
            interpolator=sitk.sitkLinear,
            outputOrigin=[mm - (SIDE - 1) / 2 for mm in center],
            outputSpacing=[1.0] * 3,
            outputDirection=image.GetDirection(),
            defaultPixelValue=-1024,
            outputPixelType=sitk.sitkFloat32,
        )
        sitk.WriteImage(patch, out)


if __name__ == "__main__":
    if "--pool" in sys.argv:
        sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
        with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
            pool.starmap(cut, scans_with_points(), chunksize=1)
    else:
        for scan in scans_with_points():
            cut(*scan)
