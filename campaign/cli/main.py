"""The entry point: every way out of a command becomes a message and an exit status."""

import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from types import ModuleType

from campaign.cli.parser import build_parser
from campaign.support.errors import CampaignError, UnsealedRun
from campaign.support.outcomes import EXIT_CODES, REFUSED


def main(argv: Sequence[str] | None = None) -> int:
    # Raised inside an import, a Ctrl-C can be swallowed, or come out as another error. It waits until they are done.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        return _carry_out(argv, imported=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, mask))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _carry_out(argv: Sequence[str] | None, *, imported: Callable[[], object]) -> int:
    _mend_standard_streams()
    parser = build_parser()
    if not (sys.argv[1:] if argv is None else argv):
        parser.print_help(sys.stderr)
        return REFUSED
    arguments = parser.parse_args(argv)
    from campaign.views.terminal.output import Screen

    out, err = Screen(sys.stdout), Screen(sys.stderr)
    module, _, function = arguments.handler.partition(".")
    try:
        handler = getattr(_import_for_good(f"campaign.cli.{module}"), function)
        imported()
        status: int = handler(arguments, out, err)
    except CampaignError as error:
        err.line(f"campaign: {error}")
        return EXIT_CODES["interrupted"] if isinstance(error, UnsealedRun) else REFUSED
    except KeyboardInterrupt:
        err.line("campaign: interrupted")
        return EXIT_CODES["interrupted"]
    except Exception:  # Python's own status for this is 1, which would read as "some cases failed"
        import traceback

        for line in (*traceback.format_exc().splitlines(), "campaign: this is a fault in campaign; please report it"):
            err.line(line)
        return EXIT_CODES["interrupted"]
    return status


def _import_for_good(name: str) -> ModuleType:
    """Searching what was imported for garbage slows the start, and later holds up the reading of a stream."""
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def _mend_standard_streams() -> None:
    """If one was closed, the next file that we open would take its number, and our output."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        stream = getattr(sys, name)
        if stream is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            os.set_inheritable(number, True)
            setattr(sys, name, os.fdopen(number, "w" if number else "r"))
        elif number and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    if (stderr := sys.__stderr__) and sys.stderr is stderr:
        # Unbuffered, so without a lock: a thread stuck on a full pipe would hold it, and Python could not exit.
        raw = io.FileIO(2, "w", closefd=False)
        sys.stderr = io.TextIOWrapper(raw, stderr.encoding, "backslashreplace", write_through=True)
