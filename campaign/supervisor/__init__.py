"""One run, from launch to seal, and the recovery of runs that were cut off. Start at run.py."""
