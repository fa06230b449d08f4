"""Whether boxes are right: measurements, a diagnosis of the usual mistakes, and pictures."""
