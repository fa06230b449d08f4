"""Rows beyond the given ones: slices, tiles, copies and negatives, and every row's fold."""
