"""The CUDA backend: kernels compiled at run time by NVRTC, and launched through the driver API."""
