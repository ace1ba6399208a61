"""Evidence in, verdict out. Pure, so that anyone can recompute it."""
