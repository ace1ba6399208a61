"""Views for a terminal or a pipe."""
