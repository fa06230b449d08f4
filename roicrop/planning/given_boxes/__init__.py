"""What options do with the given boxes: `--where`, `--drawn-on`, `--foreground`, `--all-boxes`."""
