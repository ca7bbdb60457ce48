"""How `neon` and `cl` both compute the layers beyond convolution: one kernel a family, configured by a struct."""
