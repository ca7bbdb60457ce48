"""Play a Launch on an OpenCL driver: here through pyopencl, or on a board through the C runner."""
