"""The run that is being watched: which one it is, and when and how it is over. Reads only."""

import os
from collections.abc import Iterator
from pathlib import Path

from campaign.evidence import records
from campaign.evidence.runs import find_run, runs_in, state_of
from campaign.support.errors import CampaignError

POLL_S = 0.1  # with a row every 0.25 s, this keeps a view well under 0.5 s behind


def choose_run(reference: str | None, runs_dir: Path) -> Path:
    """With no reference: the one that is running, or else the latest."""
    if reference is not None:
        path = find_run(reference, runs_dir)
    elif folders := [run.folder for run in reversed(runs_in(runs_dir))]:
        path = next((folder for folder in folders if is_running(folder)), folders[0])
    else:
        raise CampaignError(
            f"there is no run to watch in {runs_dir}; start one with `campaign run ARM`, or pass --runs-dir"
        )
    if not path.is_dir():
        raise CampaignError(f"{path} is not a run's folder; unzip a bundle to watch it, or try `campaign show`")
    for name in (records.TRACE, records.ARM):
        if not (path / name).is_file():
            raise CampaignError(f"{path} holds no {name}, so it cannot be watched; try `campaign show`")
        if not os.access(path / name, os.R_OK):
            raise CampaignError(f"{path / name} is not yours to read; ask its owner")
    return path


def is_running(folder: Path) -> bool:
    return (folder / records.EVENTS).is_file() and state_of(folder) == "running"


def looks(folder: Path) -> Iterator[bool]:
    """Whether the run is going, asked before each read, so that the last read misses nothing. The caller pauses."""
    while is_running(folder) and (folder / records.TRACE).is_file():
        yield True
    yield False


def require_sealed(folder: Path) -> None:
    """For a run that has nothing more to show."""
    if not folder.is_dir():
        raise CampaignError(f"{folder} was deleted or moved while it was being watched")
    if (folder / records.ASSESSMENT).is_file():
        return
    for name in (records.ARM, records.TRACE, records.EVENTS):
        if not (folder / name).is_file():
            raise CampaignError(f"{folder} has no verdict: its {name} was deleted or moved")
    raise CampaignError(f"{folder} was cut off before it had a verdict; `campaign recover` seals it")


def require_whole(folder: Path, *, has_shrunk: bool) -> None:
    if has_shrunk:
        raise CampaignError(f"{folder / records.TRACE} was cut short while it was being watched; the run is damaged")
