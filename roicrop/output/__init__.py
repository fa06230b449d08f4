"""The output folder: patch files, the manifest and run.json."""
