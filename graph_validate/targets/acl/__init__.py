"""The `acl` target: Arm Compute Library's NEON functions."""
