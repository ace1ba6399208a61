"""The queue, in SQLite. Each change is one transaction. The table `orders` holds the requests."""

import json
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from campaign.daemon.models import Job, JobState
from campaign.execution.child_run import ChildRun
from campaign.execution.request import RunRequest
from campaign.support.errors import CampaignError, NotFound
from campaign.support.home import make_home

_FORMAT_1 = """
CREATE TABLE orders (id INTEGER PRIMARY KEY, arm TEXT, sha256 TEXT, runs_dir TEXT, content TEXT);
CREATE TABLE schedules (id INTEGER PRIMARY KEY AUTOINCREMENT, order_id INTEGER, timing TEXT, next_at TEXT);
CREATE TABLE missed (
    id INTEGER PRIMARY KEY, schedule_id INTEGER, first_at TEXT, last_at TEXT, count INTEGER, reason TEXT,
    last_job_id INTEGER
);
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, order_id INTEGER, schedule_id INTEGER, state TEXT, reason TEXT,
    submitted_at TEXT, started_at TEXT, ended_at TEXT, path TEXT, outcome TEXT,
    worker TEXT, cancelling INTEGER DEFAULT 0, false_starts INTEGER DEFAULT 0
);
CREATE INDEX jobs_by_state ON jobs (state);
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT)
"""
_FORMAT_2 = "CREATE TABLE qualifications (id INTEGER PRIMARY KEY AUTOINCREMENT, content TEXT)"
_CHANGES = (_FORMAT_1, _FORMAT_2)  # each makes the next format
FORMAT_VERSION = len(_CHANGES)
_JOBS = "SELECT jobs.*, arm, sha256, runs_dir FROM jobs JOIN orders ON orders.id = order_id"


def stamp(moment: datetime | None = None) -> str:
    """A time, by default the present, of fixed width and in UTC, so that SQLite can compare it as text."""
    return (moment or datetime.fromtimestamp(time.time(), UTC)).astimezone(UTC).isoformat(timespec="microseconds")


class Queue:
    """The queue as one transaction sees it."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.execute = connection.execute

    def insert(self, table: str, **fields: object) -> int:
        names, marks = ", ".join(fields), ", ".join("?" * len(fields))
        cursor = self.execute(f"INSERT INTO {table} ({names}) VALUES ({marks})", [*fields.values()])
        return cursor.lastrowid or 0

    def update(self, table: str, number: int, **fields: object) -> None:
        changes = ", ".join(f"{name} = ?" for name in fields)
        self.execute(f"UPDATE {table} SET {changes} WHERE id = ?", [*fields.values(), number])

    def add_request(self, request: RunRequest) -> int:
        """Store a request, and return the `order_id` by which jobs and schedules name it."""
        return self.insert(
            "orders",
            arm=request.name,
            sha256=request.resolved_tts_configuration_sha256,
            runs_dir=str(request.runs_dir),
            content=request.model_dump_json(),
        )

    def stored_request(self, order_id: int) -> str:
        content: str = self.execute("SELECT content FROM orders WHERE id = ?", [order_id]).fetchone()[0]
        return content

    def add_job(self, order_id: int, schedule_id: int | None = None) -> int:
        return self.insert("jobs", order_id=order_id, schedule_id=schedule_id, state="queued", submitted_at=stamp())

    def jobs(self, clause: str, *values: object) -> list[sqlite3.Row]:
        return self.execute(f"{_JOBS} WHERE {clause}", values).fetchall()

    def job(self, number: int) -> sqlite3.Row:
        if not (found := self.jobs("jobs.id = ?", number)):
            raise NotFound(f"there is no job-{number}; `campaign status` lists the jobs")
        return found[0]

    def first_job(self, state: JobState) -> sqlite3.Row | None:
        return next(iter(self.jobs("state = ? ORDER BY jobs.id LIMIT 1", state)), None)

    def end_job(self, number: int, state: JobState, *, at: datetime | None = None, **fields: object) -> None:
        """End a job. One that was asked to stop ends as cancelled, whatever its run came to."""
        if self.job(number)["cancelling"]:
            state = "cancelled"
        self.update("jobs", number, state=state, ended_at=stamp(at), **fields)

    def put_back(self, number: int, *, disk_fault: str | None = None, **fields: object) -> None:
        """Queue again a job that launched nothing. It keeps its place, and a disk's fault as its reason."""
        if self.job(number)["cancelling"]:
            self.end_job(number, "cancelled")
        else:
            self.update("jobs", number, state="queued", started_at=None, worker=None, reason=disk_fault, **fields)

    def setting(self, name: str) -> Any:
        row = self.execute("SELECT value FROM settings WHERE name = ?", [name]).fetchone()
        return json.loads(row[0]) if row else None

    def set(self, name: str, value: object) -> None:
        self.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", [name, json.dumps(value)])


def child_of(number: int) -> ChildRun:
    """The process of the job with this number."""
    return ChildRun(f"job{number}")


def number_of(job_id: str) -> int:
    return int(job_id.removeprefix("job-"))


def as_job(row: sqlite3.Row, waiting_for: str | None = None) -> Job:
    return Job(
        id=f"job-{row['id']}",
        resolved_tts_configuration_sha256=row["sha256"],
        reason=waiting_for or row["reason"],
        schedule=row["schedule_id"] and f"schedule-{row['schedule_id']}",
        run_id=row["path"] and Path(row["path"]).name,
        **{name: row[name] for name in ("arm", "state", "submitted_at", "started_at", "ended_at", "path", "outcome")},
    )


@contextmanager
def _connection() -> Iterator[sqlite3.Connection]:
    path = make_home() / "queue.sqlite"
    try:
        if not path.exists():  # closing any descriptor of a database drops this process's locks on it
            os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as connection:
            connection.row_factory = sqlite3.Row
            yield connection
    except (sqlite3.Error, OSError) as error:
        raise CampaignError(f"{path}: the queue cannot be read or written: {error}") from None


def prepare_queue() -> None:
    """Make the tables or bring them up to this format, and refuse a queue of a newer one."""
    with transaction() as queue:
        version = queue.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT_VERSION:
            raise CampaignError(f"the queue has format {version}, newer than this release knows; upgrade campaign")
        for number, change in enumerate(_CHANGES[version:], version + 1):
            for statement in (*change.split(";"), f"PRAGMA user_version = {number}"):
                queue.execute(statement)


@contextmanager
def transaction() -> Iterator[Queue]:
    with _connection() as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield Queue(connection)
        connection.execute("COMMIT")
