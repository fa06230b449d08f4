"""Writing an output folder: claiming it, its patch files, and merging its journals."""
