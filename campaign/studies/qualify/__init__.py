"""From candidate arms to a decision: run each, check its speech, compare, and report."""
