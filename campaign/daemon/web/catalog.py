"""The runs that the page may show, and a line about each."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from campaign.custody.history import History
from campaign.evidence import records
from campaign.evidence.bundle import LiveFolder, UnreadableEvidence, open_bundle
from campaign.evidence.reader import peek_json
from campaign.evidence.runs import has_step_arriving, state_of
from campaign.views.model.assessment import view_of
from campaign.views.model.run import ArmView, RuntimeView
from campaign.views.model.superseded import as_it_stands
from campaign.views.model.verdict import list_note, overrides_of
from campaign.views.text import amount
from monitors.gates import SERVER

Stamp = tuple[int, ...]


class RunLine(NamedTuple):
    """A row of the list of runs. Rows sort by when they started."""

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
    """The run of this name in any of the runs folders. A name that could lead elsewhere finds none."""
    if not name or name.startswith(".") or "/" in name:
        return None
    return next(filter(_is_run, (Path(runs_dir, name) for runs_dir in runs_dirs)), None)


def _is_run(folder: Path) -> bool:
    """Whether it holds a run. A link does not, as it could lead anywhere."""
    documents = (records.ARM, records.ASSESSMENT)
    return not os.path.islink(folder) and any(os.path.isfile(f"{folder}/{name}") for name in documents)


def seal_stamp(folder: Path) -> Stamp | None:
    """A value that changes with the assessment, even while a step's has yet to move into place. None if unsealed."""
    stamp: Stamp = ()
    with suppress(OSError):
        for name in (records.ASSESSMENT, records.STEPS):
            found = os.lstat(f"{folder}/{name}")
            stamp += (found.st_ino, found.st_size, found.st_mtime_ns, found.st_nlink)
    return stamp or None


def current_assessment(folder: Path) -> dict[str, Any] | None:
    """The run's newest assessment, unchecked. None if it cannot be read."""
    if has_step_arriving(folder):
        with suppress(UnreadableEvidence), open_bundle(folder) as bundle:
            return peek_json(bundle, records.ASSESSMENT)
    return peek_json(LiveFolder(folder), records.ASSESSMENT)


class _KeptLine(NamedTuple):
    """A sealed run's line, and what it was made from."""

    line: RunLine
    seal: Stamp
    run_id: str
    verdicts: int

    def is_current(self, seal: Stamp, history: History) -> bool:
        return self.seal == seal and self.verdicts == history.stamp_of_configuration(self.run_id)


class Catalog:
    """Lists runs. A sealed one is read again only when it changes, or this machine learns another verdict on it."""

    def __init__(self) -> None:
        self._kept: dict[Path, _KeptLine] = {}

    def lines(self, runs_dirs: Iterable[str]) -> list[RunLine]:
        """Newest first."""
        still_kept: dict[Path, _KeptLine] = {}
        lines: dict[str, RunLine] = {}
        history = History()
        for folder in _folders(runs_dirs):
            if seal := seal_stamp(folder):
                kept = self._kept.get(folder)
                if not (kept and kept.is_current(seal, history)):
                    kept = _read_sealed(folder, seal, history)
                still_kept[folder] = kept
                lines.setdefault(folder.name, kept.line)
            elif _is_run(folder):
                lines.setdefault(folder.name, _unsealed_line(folder))
        self._kept = still_kept
        return sorted(lines.values(), reverse=True)


def _folders(runs_dirs: Iterable[str]) -> Iterator[Path]:
    for runs_dir in runs_dirs:
        with suppress(OSError), os.scandir(runs_dir) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False) and not entry.name.startswith(".") and entry.name.isprintable():
                    yield Path(entry.path)


def _read_sealed(folder: Path, seal: Stamp, history: History) -> _KeptLine:
    document = current_assessment(folder)
    assessment = as_it_stands(view_of(document), folder, history=history)
    if document is None:
        line = _unsealed_line(folder)._replace(status="unreadable")
    else:
        line = RunLine(
            started_at=assessment.started_at_utc or "",
            name=folder.name,
            arm=assessment.arm or folder.name,
            status=assessment.outcome,
            cases=assessment.cases_succeeded,
            peak_memory=amount(assessment.resource_gate.max_observed_server_memory_bytes, SERVER),
            promotion=assessment.promotion.status,
            promotion_note=list_note(assessment),
            overrides=", ".join(overrides_of(assessment)),
        )
    run_id = assessment.run_id or folder.name
    return _KeptLine(line, seal, run_id, history.stamp_of_configuration(run_id))


def _unsealed_line(folder: Path) -> RunLine:
    files = LiveFolder(folder)
    arm = ArmView.model_validate(peek_json(files, records.ARM))
    runtime = RuntimeView.model_validate(peek_json(files, records.RUNTIME))
    return RunLine(runtime.started_at or "", folder.name, arm.arm or folder.name, state_of(folder))
