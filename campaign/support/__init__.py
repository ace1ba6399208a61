"""Small pieces that every layer needs."""
