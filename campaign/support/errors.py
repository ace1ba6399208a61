"""The errors that users see."""

from collections.abc import Iterator
from contextlib import contextmanager


class CampaignError(Exception):
    """A request that cannot be carried out. The message names the thing, the fact and the next step."""


class NotFound(CampaignError):
    """No job or schedule has that id."""


class HostBusy(CampaignError):
    """The same request may succeed later: another run is going, or memory is short."""


class UnsealedRun(CampaignError):
    """A run was made, and its assessment could not be written. Recovery can still seal it."""


class BadSetting(CampaignError):
    """A setting of an arm cannot be used. Found by code that knows its dotted `key`, and not the file that wrote it."""

    def __init__(self, key: str, words: str) -> None:
        super().__init__(words)
        self.key = key


class LineFault(Exception):
    """A fault at a line of a file, found by code that has its text and not its name. `faults_of` adds that."""

    def __init__(self, line: int | None, words: str) -> None:
        self.line, self.words = line, words


@contextmanager
def faults_of(source: str) -> Iterator[None]:
    """Turns a LineFault into an error that names `source`."""
    try:
        yield
    except LineFault as fault:
        place = f"{source}, line {fault.line}" if fault.line else source
        raise CampaignError(f"{place}: {fault.words}") from None
