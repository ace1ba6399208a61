"""Turn a run's clips into text, and add the transcripts to its evidence."""
