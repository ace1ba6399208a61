"""Runs on many hosts, reached through Dask."""
