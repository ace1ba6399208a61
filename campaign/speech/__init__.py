"""One request to a server, its audio, and the playback clock."""
