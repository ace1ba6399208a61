"""What the daemon's page and the listening page share: who may use them, and their static files."""
