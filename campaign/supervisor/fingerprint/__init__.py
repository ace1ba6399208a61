"""Collecting fingerprint.json: the files that an arm points at, and what its server is seen to use.

collector   takes the fingerprint of one run, from these:
  named       the files that the arm points at, less those that a server wrote
    pointers    finds the paths in the arm, and in the scripts and settings that those lead to
    listing     lists the files behind a path
  seen        the files that the server's processes hold or were started with
  software    their Python and its packages
    editable    the source of a package that is installed from a checkout
  routes      the links and folders that led to those, and where they lead now
  kinds       what a name says about a file

The processes are looked at once the server is ready, after the cold request, and after the last case. A recovered run
keeps the fingerprint from before its launch. Programs, weights given by name and cases' clips must not change from the
launch on; other models, settings and packages from the cold request on; and nothing matters after the last case.

A named file brings those that share its stem. Files like `.env` count as secrets, a small file is hashed with its
secrets masked, and of a `pass_env` path only models count. For `check` and `export`, the record also holds, unhashed,
the server's folder, the links to its files and its inherited variables; of `pass_env`, only the names.
"""
