"""The runs that the page may show, and a line about each."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from campaign.custody.history import History
from campaign.evidence import records
from campaign.evidence.bundle import UnreadableEvidence, open_bundle
from campaign.evidence.records import arriving
from campaign.evidence.runs import state_of
from campaign.views.model.loose import Loose
from campaign.views.model.report_facts import open_plain, read_loosely
from campaign.views.model.standing import briefly, overrides_of
from campaign.views.terminal.verdict import cases_of, outcome_of, promotion_of
from monitors.gates import SERVER

Stamp = tuple[int, ...]


class RunLine(NamedTuple):
    started_at: str
    name: str  # its folder's
    arm: str
    status: str  # its outcome, or its state until it has one
    cases: str = ""
    peak_memory: str = ""
    promotion: str = ""
    promotion_note: str = ""
    overrides: str = ""


def find_folder(runs_dirs: Iterable[str], name: str) -> Path | None:
    folders = (Path(runs_dir, name) for runs_dir in runs_dirs if "/" not in name)
    return next(filter(_is_run, folders), None) if name and not name.startswith(".") else None


def _is_run(folder: Path) -> bool:
    """A link is not one: it could lead anywhere."""
    documents = (records.ARM, records.ASSESSMENT)
    return not os.path.islink(folder) and any(os.path.isfile(f"{folder}/{name}") for name in documents)


def seal_stamp(folder: Path) -> Stamp | None:
    """Changes when the assessment does, and when a step brings one that has not yet moved into place."""
    stamp: Stamp = ()
    with suppress(OSError):
        for name in (records.ASSESSMENT, records.STEPS):
            found = os.lstat(f"{folder}/{name}")
            stamp += (found.st_ino, found.st_size, found.st_mtime_ns, found.st_nlink)
    return stamp or None


def current_assessment(folder: Path) -> Loose:
    if any(folder.glob(arriving(f"{records.STEPS}/*", records.ASSESSMENT))):
        with suppress(UnreadableEvidence), open_bundle(folder) as bundle:
            return read_loosely(bundle.open, records.ASSESSMENT)
    return read_loosely(partial(open_plain, folder), records.ASSESSMENT)


class Catalog:
    """Reads each assessment once."""

    def __init__(self) -> None:
        self._sealed: dict[tuple[Path, Stamp], RunLine] = {}

    def lines(self, runs_dirs: Iterable[str]) -> list[RunLine]:
        """Newest first."""
        sealed: dict[tuple[Path, Stamp], RunLine] = {}
        lines: dict[str, RunLine] = {}
        history = History()
        for folder in _folders(runs_dirs):
            if stamp := seal_stamp(folder):
                line = sealed[folder, stamp] = self._sealed.get((folder, stamp)) or _sealed_line(folder, history)
                lines.setdefault(line.name, line)
            elif _is_run(folder):
                lines.setdefault(folder.name, _unsealed_line(folder))
        self._sealed = sealed
        return sorted(lines.values(), reverse=True)


def _folders(runs_dirs: Iterable[str]) -> Iterator[Path]:
    for runs_dir in runs_dirs:
        with suppress(OSError), os.scandir(runs_dir) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False) and not entry.name.startswith(".") and entry.name.isprintable():
                    yield Path(entry.path)


def _sealed_line(folder: Path, history: History) -> RunLine:
    assessment = current_assessment(folder)
    if assessment.value is None:
        return _unsealed_line(folder)._replace(status="unreadable")
    promotion, note = history.listed_as(
        folder, str(assessment["run_id"]), promotion_of(assessment), briefly(assessment)
    )
    return RunLine(
        started_at=assessment["started_at_utc"].text or "",
        name=folder.name,
        arm=assessment["arm"].text or folder.name,
        status=outcome_of(assessment),
        cases=cases_of(assessment),
        peak_memory=assessment["resource_gate"]["max_observed_server_memory_bytes"].amount(SERVER),
        promotion=promotion,
        promotion_note=note,
        overrides=", ".join(overrides_of(assessment)),
    )


def _unsealed_line(folder: Path) -> RunLine:
    arm, runtime = (read_loosely(partial(open_plain, folder), name) for name in (records.ARM, records.RUNTIME))
    return RunLine(runtime["started_at"].text or "", folder.name, arm["arm"].text or folder.name, state_of(folder))
