"""A sweep on many hosts, reached through Dask."""
