"""A volume's mask and `--with` images."""
