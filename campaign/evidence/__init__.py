"""The run folder: its files, their hashes and the signature."""
