"""Collecting fingerprint.json: the files that an arm points at, and what its server is seen to use."""
