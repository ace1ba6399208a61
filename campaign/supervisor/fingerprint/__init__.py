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
"""
