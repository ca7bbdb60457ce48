"""Functions of two values."""
