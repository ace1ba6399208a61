"""Starts simulator/server.py. This file is short, as each run's fingerprint searches a server's script for paths."""

import os
import sys

sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(__file__))))  # the arm chooses the environment

import simulator.server  # noqa: F401
