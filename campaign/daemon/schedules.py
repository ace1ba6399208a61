"""Turning due schedules into jobs. Times that pass unused are recorded, and never pile up."""

import sqlite3
from datetime import datetime, timedelta

from campaign.daemon.models import Missed, Schedule
from campaign.daemon.store import Queue, stamp
from campaign.daemon.timetable import Timetable
from campaign.support.errors import NotFound

GRACE = timedelta(hours=1)  # past this, a run meant for the night would start in the working day
_MOST_TIMES_AT_ONCE = 500  # the rest wait for the next look, so that the queue is never locked for long
_SCHEDULES = "SELECT schedules.*, arm FROM schedules JOIN orders ON orders.id = order_id"


def add_schedule(queue: Queue, order_id: int, timetable: Timetable, now: datetime) -> Schedule:
    first = timetable.first(now)
    next_at = stamp(first) if first else None
    number = queue.insert("schedules", order_id=order_id, timing=timetable.model_dump_json(), next_at=next_at)
    return find_schedule(queue, number)


def find_schedule(queue: Queue, number: int) -> Schedule:
    if not (row := queue.execute(f"{_SCHEDULES} WHERE schedules.id = ?", [number]).fetchone()):
        raise NotFound(f"there is no schedule-{number}; `campaign status` lists the schedules")
    return _as_schedule(row)


def live_schedules(queue: Queue) -> list[Schedule]:
    return [_as_schedule(row) for row in queue.execute(f"{_SCHEDULES} WHERE next_at IS NOT NULL ORDER BY next_at")]


def _timetable(row: sqlite3.Row) -> Timetable | None:
    try:
        return Timetable.model_validate_json(row["timing"])
    except ValueError:
        return None


def _as_schedule(row: sqlite3.Row) -> Schedule:
    when = str(_timetable(row) or "unreadable")
    return Schedule(id=f"schedule-{row['id']}", arm=row["arm"], when=when, next_at=row["next_at"])


def has_one_off(queue: Queue) -> bool:
    """Whether a schedule that fires only once is still to fire."""
    rows = queue.execute("SELECT timing FROM schedules WHERE next_at IS NOT NULL")
    return any(timetable and not timetable.repeats for timetable in map(_timetable, rows))


def latest_missed(queue: Queue, most: int) -> list[Missed]:
    rows = queue.execute(
        "SELECT 'schedule-' || schedule_id AS schedule, arm, first_at, last_at, count, reason FROM missed "
        "JOIN schedules ON schedules.id = schedule_id JOIN orders ON orders.id = order_id "
        "ORDER BY last_at DESC LIMIT ?",
        [most],
    )
    return [Missed(**row) for row in rows]


def fire_due(queue: Queue, now: datetime) -> None:
    """Queue a job for each schedule whose time has come, or record the time as missed."""
    due = queue.execute("SELECT * FROM schedules WHERE next_at <= ? ORDER BY next_at, id", [stamp(now)]).fetchall()
    for row in due:
        following = _fire(queue, row, now)
        queue.update("schedules", row["id"], next_at=stamp(following) if following else None)


def _fire(queue: Queue, row: sqlite3.Row, now: datetime) -> datetime | None:
    """Deal with one schedule's times up to now, and return its next."""
    if (timetable := _timetable(row)) is None:
        _miss(queue, row["id"], now, "its timing or time zone could not be read, so the schedule was ended")
        return None
    due: datetime | None = datetime.fromisoformat(row["next_at"])
    for _ in range(_MOST_TIMES_AT_ONCE):
        if due is None or due > now:
            break
        following = timetable.after(due)
        if now - due > GRACE or (following and following <= now):
            _miss(queue, row["id"], due, "the daemon was not running, or the host slept")
        elif queue.jobs("state = 'queued' AND schedule_id = ?", row["id"]):
            _miss(queue, row["id"], due, "its last job was still waiting")
        else:
            queue.add_job(row["order_id"], row["id"])
        due = following
    return due


def _miss(queue: Queue, schedule_id: int, due: datetime, reason: str) -> None:
    """Record a missed time, in one row with those before it if nothing has changed since."""
    last_job_id = queue.execute("SELECT max(id) FROM jobs WHERE schedule_id = ?", [schedule_id]).fetchone()[0]
    last = queue.execute(
        "SELECT * FROM missed WHERE schedule_id = ? ORDER BY id DESC LIMIT 1", [schedule_id]
    ).fetchone()
    if last and (last["reason"], last["last_job_id"]) == (reason, last_job_id):
        queue.update("missed", last["id"], last_at=stamp(due), count=last["count"] + 1)
    else:
        times = {"first_at": stamp(due), "last_at": stamp(due)}
        queue.insert("missed", schedule_id=schedule_id, count=1, reason=reason, last_job_id=last_job_id, **times)
