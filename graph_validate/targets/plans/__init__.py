"""How `neon` and `cl` both compute the layers beyond convolution: one kernel for a family, told by a struct."""
