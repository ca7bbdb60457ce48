"""Play a Launch through pyopencl. Only a host process imports these modules."""
