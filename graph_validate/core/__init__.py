"""Tensors, types, keys, results, errors and limits. Nothing here imports another folder of ours."""
