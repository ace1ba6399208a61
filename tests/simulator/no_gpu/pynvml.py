"""Hides the real library: the simulated host has no GPU, whatever this machine has."""

raise ImportError("the simulated host has no NVML")
