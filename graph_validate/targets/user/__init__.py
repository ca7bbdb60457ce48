"""Users' kernels as they are: flat ones, those behind an adapter, and programs. docs/kernels.md is their contract."""
