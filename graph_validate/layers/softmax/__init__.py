"""Softmax and its logarithm. A "row" is one line of the tensor along the axis that sums."""
