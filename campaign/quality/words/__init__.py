"""Compare what was heard with the case's text: error counts, and the differences that need a listener. Pure."""
