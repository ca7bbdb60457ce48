"""The `cl` target: our OpenCL C 1.2 kernels, or a user's. Only the host process imports these modules."""
