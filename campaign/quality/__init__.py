"""Checks on the speech of a sealed run.

Each kind of check is a package that takes a case and its audio or transcript, and gives findings, as `words` does.
`transcription` runs the recogniser and the checks, and signs what they found into the run.
"""
