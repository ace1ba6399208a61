"""One typed function for each command, in a module for each group of `campaign --help`.

A function's docstring is its help, and it returns its exit status. It imports what it needs under `importing()`, so
that help stays quick and a command loads only what it uses.
"""
