"""Affines, grids and overlaps: pure functions, in LPS millimetres and float64."""
