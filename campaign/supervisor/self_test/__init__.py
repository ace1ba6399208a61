"""Proof that the guard works on this host: `campaign doctor --self-test`, and its quick part before a first run.

exercise.py tries the guard on an allocator, system_tools.py checks its readings, and proof.py keeps the result.
"""
