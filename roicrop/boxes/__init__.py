"""Reading box files into one table of boxes."""
