"""The guard: launch a command, sample the host, kill the command's whole tree on a breach.

Nothing here imports `campaign`. These modules are internal; `campaign guard` is their public face.
"""
