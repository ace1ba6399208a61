"""Runs side by side: differences, their intervals, and regressions. Pure."""
