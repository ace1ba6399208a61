"""Checks on the speech of a sealed run."""
