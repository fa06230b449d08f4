"""The sampling rule: a NumPy reference and the compiled kernels. They see only arrays."""
