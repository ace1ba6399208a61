"""Handing evidence over, and checking what was handed over."""
