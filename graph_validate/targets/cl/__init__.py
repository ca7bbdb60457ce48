"""The `cl` target: our OpenCL C 1.2 kernels, or a user's. Its backend runs in a host process."""
