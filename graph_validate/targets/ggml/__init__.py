"""The `ggml` target: an installed libggml, through its C API."""
