"""Arm files and corpora: find, validate, resolve and freeze them."""
