"""A matrix of settings: its plan, its runs and its report."""
