"""Running a plan: reading, sampling and writing on a pool of threads."""
