"""How each target computes a layer."""
