"""Many cases: suite files, sweeps, models, shrinking, and the executors that run them."""
