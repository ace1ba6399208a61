"""Every attempt that a sweep has made, kept beside its runs. An entry is written before its attempt begins."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from campaign.daemon.store import stamp
from campaign.evidence.records import Attempt
from campaign.evidence.runs import load_assessment, state_of
from campaign.execution.executor import RunHandle, RunState, RunStatus
from campaign.studies.sweep.plan import Cell, CellKey
from campaign.supervisor.registry import try_lock
from campaign.support.errors import CampaignError
from campaign.support.files import pretty_json, sync_path, write_whole
from campaign.support.secret_patterns import masked_text
from campaign.support.validation import describe, json_object

FORMAT_VERSION = 1


class Entry(BaseModel, populate_by_name=True):
    """One attempt at a cell."""

    name: str
    resolved_tts_configuration_sha256: str
    variables_sha256: str
    repeat: int
    kind: str | None = None
    attempt: int
    began_at: str
    state: RunState = "open"
    child: str | None = Field(None, alias="ticket")  # the name of its ChildRun, under a released key
    job: str | None = None  # in the daemon's queue
    worker: str | None = None  # of a fleet
    labels: list[str] = []
    home: str | None = None  # stands for that worker's $CAMPAIGN_HOME
    run_id: str | None = None
    outcome: str | None = None
    note: str | None = None

    @property
    def key(self) -> CellKey:
        return self.resolved_tts_configuration_sha256, self.variables_sha256, self.repeat, self.kind

    @property
    def result(self) -> str:
        return self.outcome or self.state

    def handle(self) -> RunHandle:
        sha256, labels = self.resolved_tts_configuration_sha256, tuple(self.labels)
        return RunHandle(str(self), sha256, self.child, self.job, self.worker, labels, self.home)

    def add_note(self, note: str) -> None:
        if note not in (self.note or ""):
            self.note = f"{self.note}; {note}" if self.note else note

    def __str__(self) -> str:
        where = f", for {self.kind}" if self.kind else ""
        return f"{self.name}, repeat {self.repeat}{where}, attempt {self.attempt}"


class _JournalFile(BaseModel):
    format_version: Literal[1] = 1
    attempts: list[Entry] = []


class Journal:
    def __init__(self, runs_dir: Path, name: str) -> None:
        self.runs_dir, self._name = runs_dir, name
        self.path = self.beside("json")
        self.entries = self._read()
        self._by_cell: dict[CellKey, list[Entry]] = defaultdict(list)
        for entry in self.entries:
            self._by_cell[entry.key].append(entry)

    def beside(self, suffix: str) -> Path:
        """The path of one of the sweep's files in the runs folder."""
        return self.runs_dir / f"{self._name}.sweep.{suffix}"

    def _read(self) -> list[Entry]:
        try:
            stored = json_object(self.path.read_bytes())
            if isinstance(version := stored.get("format_version"), int) and version > FORMAT_VERSION:
                raise CampaignError(f"{self.path} has format {version}, newer than this release; upgrade campaign")
            return _JournalFile.model_validate(stored).attempts
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise CampaignError(f"{self.path}: {error.strerror}") from None
        except ValueError as error:
            words = describe(error) if isinstance(error, ValidationError) else error
            raise CampaignError(f"{self.path} is damaged ({words}); move it away to start the sweep anew") from None

    def save(self) -> None:
        document = _JournalFile(attempts=self.entries).model_dump(mode="json", by_alias=True)
        try:
            write_whole(self.path, pretty_json(document).encode())
        except OSError as error:
            raise CampaignError(f"{self.path}: {error.strerror}; mend that, and run the sweep again") from None
        sync_path(self.runs_dir)

    def attempts_at(self, cell: Cell) -> list[Entry]:
        return self._by_cell[cell.key]

    def kinds(self) -> dict[str, list[str]]:
        """The kinds of host that were sent cells, each with its labels."""
        return {entry.kind: entry.labels for entry in self.entries if entry.kind}

    def folder_of(self, entry: Entry) -> Path | None:
        """Its sealed run, if that is still here."""
        folder = self.runs_dir / Path(entry.run_id or "").name
        return folder if entry.state == "sealed" and entry.run_id and state_of(folder) == "sealed" else None

    def is_finished(self, cell: Cell) -> bool:
        """Whether the cell has a verdict. A stop is one; an interruption says nothing about the arm."""
        return any(entry.outcome != "interrupted" and self.folder_of(entry) for entry in self.attempts_at(cell))

    def is_open(self, cell: Cell) -> bool:
        return any(entry.state == "open" for entry in self.attempts_at(cell))

    def add(self, cell: Cell, handle: RunHandle) -> Entry:
        """Enter a new attempt, for the caller to save."""
        entry = Entry(
            name=cell.configuration.name,
            resolved_tts_configuration_sha256=cell.configuration.sha256,
            variables_sha256=cell.configuration.variables_sha256,
            repeat=cell.repeat,
            kind=cell.kind,
            attempt=len(self.attempts_at(cell)) + 1,
            began_at=stamp(),
            child=handle.child,
            job=handle.job,
            worker=handle.worker,
            labels=list(handle.labels),
            home=handle.home,
        )
        self.entries.append(entry)
        self._by_cell[cell.key].append(entry)
        return entry

    def record(self, entry: Entry, status: RunStatus) -> None:
        """Bring an entry up to date, and save the journal if that changed it."""
        before = entry.model_copy()
        entry.state = status.state
        entry.run_id = status.run_id or entry.run_id
        if status.note:
            entry.add_note(masked_text(status.note))
        if status.is_untraceable:
            entry.child = None
        if status.has_ended and status.folder:
            with suppress(CampaignError):
                entry.outcome = load_assessment(status.folder).get("outcome")
        if entry != before:
            self.save()

    def attempts_without_runs(self, sha256: str) -> list[Attempt]:
        """A fleet's attempts at this configuration whose runs never arrived, as a new run's evidence lists them."""
        return [
            Attempt(
                run_id=entry.run_id or f"{entry.state}-{entry.name}-{entry.repeat}-{entry.attempt}",
                started_at=entry.began_at,
                outcome=None,
                stop_reason=None,
                promotion=None,
            )
            for entry in self.entries
            if entry.resolved_tts_configuration_sha256 == sha256 and entry.worker
            if entry.state in ("lost", "unverified")
        ]


@contextmanager
def held_journal(runs_dir: Path, name: str) -> Iterator[Journal]:
    """Open a sweep's journal for writing, which one process may do at a time."""
    with ExitStack() as held:
        try:
            runs_dir.mkdir(parents=True, exist_ok=True)
            lock = os.open(runs_dir / f".{name}.sweep.lock", os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise CampaignError(f"cannot make a run in {runs_dir}: {error.strerror}; try --runs-dir") from None
        held.callback(os.close, lock)
        if not try_lock(lock):
            raise CampaignError(f"another process is running the sweep {name!r} in {runs_dir}; --dry-run shows how far")
        yield Journal(runs_dir, name)
