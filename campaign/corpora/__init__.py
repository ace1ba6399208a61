"""Cases, and the files that people keep them in."""
