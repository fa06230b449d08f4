"""The files of `--transform`: finding them, and reading them."""
