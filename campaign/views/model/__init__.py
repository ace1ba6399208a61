"""What the views show, and its wording, apart from any layout."""
