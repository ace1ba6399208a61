"""Parse, call, print. Imports are late, so that a command loads only what it uses."""
