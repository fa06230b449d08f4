"""`--against`: a second set of boxes, with which each box is compared."""
