"""Runs the CUDA path without a GPU: the shipped kernels, built for the host, behind a driver."""
