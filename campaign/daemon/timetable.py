"""When a schedule fires. Pure: APScheduler's triggers do the calendar, and the caller supplies the time.

APScheduler's own scheduler is not used. It waits on a clock that stops while a laptop sleeps, and it cannot queue a job
and note the next time in one transaction.
"""

import calendar
import re
from datetime import UTC, datetime, time, timedelta
from typing import Any, Self
from zoneinfo import ZoneInfo

from apscheduler.triggers.combining import OrTrigger
from apscheduler.triggers.cron import CronTrigger
from apscheduler.triggers.interval import IntervalTrigger
from pydantic import AwareDatetime, BaseModel, Field, model_validator

ONCE = "once"
_INSTANT = timedelta(microseconds=1)
_CLOCK_CHANGE = timedelta(hours=2)
_LEAP_YEAR = 2028
_UNITS_S = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_LONGEST_S = 3660 * 86_400
_SPAN = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?)\s*(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*")
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_FULL_NAMES = [name.lower() for name in (*calendar.day_name, *calendar.month_name)]
_FIELDS = (
    ("minute", 0, 59, ()),
    ("hour", 0, 23, ()),
    ("day", 1, 31, ()),
    ("month", 1, 12, _MONTHS),
    ("weekday", 0, 7, _WEEKDAYS),
)
_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


class Timetable(BaseModel, frozen=True, extra="forbid"):
    """The times of a schedule: once, at an interval, or by a cron line."""

    at: AwareDatetime | None = Field(None, description="The only time, or with every_s the first.")
    every_s: float | None = Field(None, ge=1, le=_LONGEST_S)
    cron: str | None = Field(None, max_length=1000)
    zone: str = "UTC"

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if (self.cron is None) == (self.at is None) or (self.every_s and self.cron):
            raise ValueError("give either a cron line, or a time with or without an interval")
        parse_zone(self.zone)
        if self.cron is not None:
            _cron_trigger(self.cron)
        return self

    @property
    def repeats(self) -> bool:
        return bool(self.cron or self.every_s)

    def __str__(self) -> str:
        if self.cron:
            return f"cron {self.cron} ({self.zone})"
        return f"every {spell_span(self.every_s)}" if self.every_s else ONCE

    def first(self, now: datetime) -> datetime | None:
        return self.at or self.after(now)

    def after(self, moment: datetime) -> datetime | None:
        if self.cron:
            return _next_by_cron(self.cron, parse_zone(self.zone), moment)
        if not (self.every_s and self.at):
            return None
        trigger = IntervalTrigger(seconds=self.every_s, start_date=self.at.astimezone(UTC), timezone=UTC)
        following: datetime = trigger.get_next_fire_time(moment.astimezone(UTC), moment)
        return following


def _next_by_cron(line: str, zone: ZoneInfo, moment: datetime) -> datetime | None:
    """The next time of a cron line, by the zone's wall clock.

    At a fixed hour, a time that autumn repeats fires once, and one that spring skips fires late.
    """
    offsets = {(moment + side * _CLOCK_CHANGE).astimezone(zone).utcoffset() for side in (-1, 1)}
    margin = _CLOCK_CHANGE if len(offsets) > 1 else timedelta(0)  # near a change, wall times are out of order
    folds = (0, 1) if _fields(line)[1].startswith("*") else (0,)
    trigger = _cron_trigger(line)
    wall_now = moment.astimezone(zone).replace(tzinfo=UTC, fold=0)  # wall times are held as if they were UTC
    wall = wall_now - margin
    found: list[datetime] = []
    while not found or wall < wall_now + margin:
        wall = trigger.get_next_fire_time(None, wall + _INSTANT)
        if wall is None:
            break
        reals = [wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in folds]
        found += [real for real in reals if real > moment and real >= reals[0]]
    return min(found, default=None)


def _fields(line: str) -> list[str]:
    return _MACROS.get(line.strip().lower(), line).lower().split()


def _cron_trigger(line: str) -> Any:
    """A trigger with cron's rules, where APScheduler's differ: Sunday is 0 or 7, and a day or a weekday may match."""
    typed = _fields(line)
    if len(typed) != len(_FIELDS):
        raise ValueError(f'{line!r} should have five fields, minute hour day month weekday, like "0 3 * * 1"')
    minutes, hours, days, months, weekdays = (_values(t, *field) for t, field in zip(typed, _FIELDS, strict=True))
    common = {"minute": _listed(minutes), "hour": _listed(hours), "month": _listed(months), "timezone": UTC}
    by_day = {"day": _listed(days)}
    by_weekday = {"day_of_week": ",".join({_WEEKDAYS[n % 7] for n in weekdays})}
    day_exists = any(min(days) <= calendar.monthrange(_LEAP_YEAR, month)[1] for month in months)
    if typed[2].startswith("*") or typed[4].startswith("*"):
        if not day_exists:
            raise ValueError(f"{line!r} would never fire: those months have no such day")
        return CronTrigger(**common, **by_day, **by_weekday)
    rules = [by_weekday, by_day] if day_exists else [by_weekday]
    return OrTrigger([CronTrigger(**common, **rule) for rule in rules])


def _listed(values: set[int]) -> str:
    return ",".join(map(str, sorted(values)))


def _values(typed: str, label: str, lowest: int, highest: int, names: tuple[str, ...]) -> set[int]:
    """The numbers that one field of a cron line stands for."""

    def number(word: str) -> int:
        is_a_name = word[:3] in names and (len(word) == 3 or word in _FULL_NAMES)
        return names.index(word[:3]) + lowest if is_a_name else int(word)

    values: set[int] = set()
    for part in typed.split(","):
        span, slash, step = part.partition("/")
        start, dash, end = span.partition("-")
        try:
            first = lowest if span == "*" else number(start)
            last = highest if span == "*" or slash else first
            if dash:
                last = number(end)
            if names is _WEEKDAYS and last == 0 < first:  # fri-sun
                last = 7
            if not lowest <= first <= last <= highest or int(step if slash else 1) < 1:
                raise ValueError
        except ValueError:
            raise ValueError(f"{part!r} is no {label}; use {lowest} to {highest}, a range, a list, * or */N") from None
        values.update(range(first, last + 1, int(step or 1)))
    return values


def parse_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is no time zone; use a name like UTC or Europe/Paris") from None


def parse_span(typed: str) -> float:
    """The seconds in a length of time like `90s` or `1h30m`."""
    text = typed.strip().lower()
    if not text or _SPAN.sub("", text):
        raise ValueError(f"{typed!r} is no length of time; write it like 90s, 30m, 6h or 1d")
    seconds = sum(float(amount) * _UNITS_S[unit[0]] for amount, unit in _SPAN.findall(text))
    if not 1 <= seconds <= _LONGEST_S:
        raise ValueError(f"{typed!r} should be between a second and ten years")
    return seconds


def spell_span(seconds: float) -> str:
    """A length of time in the largest unit that divides it."""
    unit, size = next(((unit, size) for unit, size in _UNITS_S.items() if seconds % size == 0), ("s", 1))
    return f"{seconds / size:g}{unit}"


def parse_moment(typed: str, zone: ZoneInfo, now: datetime) -> datetime:
    """Read a time: `22:30` (the next one), `2031-03-14 22:30`, the same with an offset, or `+2h`."""
    text = typed.strip()
    if text.startswith("+"):
        return now + timedelta(seconds=parse_span(text[1:]))
    try:
        if re.fullmatch(r"[0-9]{1,2}(:[0-9]{2}){1,2}", text):
            today = now.astimezone(zone).date()
            clock = time.fromisoformat(f"0{text}" if text[1] == ":" else text)
            choices = (datetime.combine(today + timedelta(days), clock, zone).astimezone(UTC) for days in (0, 1))
            return next(moment for moment in choices if moment > now)
        moment = datetime.fromisoformat(text)
        moment = (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValueError(f'{typed!r} is no time; write it like 22:30, "2031-03-14 22:30" or +2h') from None
    if (now - moment).total_seconds() > 60:
        raise ValueError(f"{typed!r} is in the past")
    if (moment - now).total_seconds() > _LONGEST_S:
        raise ValueError(f"{typed!r} is over ten years away")
    return moment
