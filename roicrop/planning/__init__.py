"""From options, boxes and headers to one patch-to-voxel matrix for each box.

Every run goes through the files of this folder, and they reach its subfolders through `features`.
`opening` makes a `Plan` by `matching` and `checks`. Then `volume_plan` opens each volume's
`images`, and takes its rows through `placement`, `frames`, `patches` and `sampling`.
"""
