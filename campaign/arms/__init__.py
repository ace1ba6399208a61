"""Arm files: find, validate, resolve and freeze them."""
