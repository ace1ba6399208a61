"""`campaign`, signalled at an exact point: `python -m simulator.trap SIGNAL EVENT TEXT ARGUMENT...`.

It signals itself just before the first audit EVENT, such as `os.rename`, that has an argument ending in TEXT.
The words of a command count as arguments.
"""

import os
import signal
import sys

from campaign.cli.main import main

name, wanted, text, *arguments = sys.argv[1:]
armed = True


def spring(event, details):
    global armed
    words = (word for detail in details for word in (detail if isinstance(detail, list) else [detail]))
    if armed and event == wanted and any(str(word).endswith(text) for word in words):
        armed = False
        os.kill(os.getpid(), signal.Signals[name])


signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell has its background jobs ignore it
sys.addaudithook(spring)
raise SystemExit(main(arguments))
