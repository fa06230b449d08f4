"""Placing boxes among a DICOM series' slices: their order, their groups and their gaps."""
