"""The `neon` target: our C kernels in NEON intrinsics, or a user's."""
