"""`campaign export`: the files with which a qualified configuration goes into service.

folder      checks the run and this machine, and writes the files, from these:
  service     the arm's command, environment and requests, with its secrets taken out
    container   a `docker run`, pinned to its image and given the memory limit
  memory      the memory limit
  managers    the systemd unit, the launchd agent and the scripts
  pins        the packages' versions and the files' hashes
  note        README.md
"""
