"""Pools and reductions: the layers that give the sum, the mean or the largest of some inputs."""
