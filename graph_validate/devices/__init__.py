"""Where code runs: child processes, builds, the C runner, OpenCL, qemu and boards."""
