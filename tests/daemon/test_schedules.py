"""Calendars, missed times, settling and keeping awake, with the clock in the test's hands."""

import errno
import os
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
import structlog
from simulator.driver import wait_until

from campaign.arms.resolve import resolve_arm
from campaign.daemon import dispatcher
from campaign.daemon.schedules import add_schedule, fire_due, latest_missed, live_schedules
from campaign.daemon.store import prepare_queue, transaction
from campaign.daemon.timetable import Timetable, parse_moment, parse_span
from campaign.execution.host_wait import MemoryReading, SettleTimes, Settling
from campaign.execution.request import request_for
from campaign.support.errors import CampaignError
from monitors import power
from monitors.power import keep_awake

NEW_YORK = ZoneInfo("America/New_York")
START = datetime(2031, 1, 1, tzinfo=UTC)  # a Wednesday


def times(cron, count, after=START, zone="UTC"):
    timing, found = Timetable(cron=cron, zone=zone), []
    for _ in range(count):
        after = timing.after(after)
        found.append(f"{after.astimezone(ZoneInfo(zone)):%a %m-%d %H:%M}")
    return found


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("0 3 * * 1", ["Mon 01-06 03:00", "Mon 01-13 03:00"]),
        ("0 3 * * 0", ["Sun 01-05 03:00"]),
        ("0 3 * * 7", ["Sun 01-05 03:00"]),
        ("0 3 * * FRI-sun", ["Fri 01-03 03:00", "Sat 01-04 03:00", "Sun 01-05 03:00", "Fri 01-10 03:00"]),
        ("0 3 * * */3", ["Wed 01-01 03:00", "Sat 01-04 03:00", "Sun 01-05 03:00"]),
        ("0 3 8 * 1", ["Mon 01-06 03:00", "Wed 01-08 03:00", "Mon 01-13 03:00"]),  # either the day or the weekday
        ("0 3 */2 * 1", ["Mon 01-13 03:00", "Mon 01-27 03:00"]),  # but both, where one begins with a star
        ("*/20 9-10 * feb *", ["Sat 02-01 09:00", "Sat 02-01 09:20", "Sat 02-01 09:40", "Sat 02-01 10:00"]),
        ("@monthly", ["Sat 02-01 00:00"]),
    ],
)
def test_cron_means_what_it_means_to_cron(cron, expected):
    assert times(cron, len(expected)) == expected


def test_daylight_saving_neither_doubles_nor_drops_a_night():
    autumn, spring = datetime(2031, 11, 1, 12, tzinfo=UTC), datetime(2031, 3, 8, 12, tzinfo=UTC)
    assert times("30 1 * * *", 2, autumn, NEW_YORK.key) == ["Sun 11-02 01:30", "Mon 11-03 01:30"]
    assert times("30 2 * * *", 2, spring, NEW_YORK.key) == ["Sun 03-09 03:30", "Mon 03-10 02:30"]
    assert times("15,45 2 * * *", 2, spring, NEW_YORK.key) == ["Sun 03-09 03:15", "Sun 03-09 03:45"]
    for start in (autumn, spring):
        half_hours = [start + timedelta(minutes=30 * n) for n in range(49)]
        assert [Timetable(cron="*/30 * * * *", zone=NEW_YORK.key).after(at) for at in half_hours[:-1]] == half_hours[1:]
    second_one_fifteen = datetime(2031, 11, 2, 1, 15, fold=1, tzinfo=NEW_YORK)
    assert times("30 1 * * *", 1, second_one_fifteen.astimezone(UTC), NEW_YORK.key) == ["Mon 11-03 01:30"]


@pytest.mark.parametrize(
    ("cron", "words"),
    [
        ("0 3 * *", "five fields"),
        ("0 3 * * monkey", "no weekday"),
        ("0 24 * * *", "'24' is no hour"),
        ("0 0 30 2 *", "never fire"),
        ("*/0 * * * *", "no minute"),
    ],
)
def test_a_bad_cron_line_is_named(cron, words):
    with pytest.raises(ValueError, match=words):
        Timetable(cron=cron)


@pytest.mark.parametrize(
    ("typed", "hours_on"),
    [
        ("22:30", 3.5),
        ("9:00", 14),
        ("2031-01-01 19:00", 24),
        ("2031-01-01T02:00Z", 2),
        ("+1h30m", 1.5),
        ("+2 days", 48),
    ],
)
def test_a_time_as_people_type_it(typed, hours_on):
    assert parse_moment(typed, NEW_YORK, START) == START + timedelta(hours=hours_on)


@pytest.mark.parametrize("typed", ["tonight", "25:00", "2030-01-01", "9999-12-31", "+5", "+0s"])
def test_a_bad_time_is_refused(typed):
    with pytest.raises(ValueError, match=typed.removeprefix("+")):
        parse_moment(typed, NEW_YORK, START)
    with pytest.raises(ValueError, match="30m"):
        parse_span("often")


@pytest.fixture
def order_id(sim, monkeypatch):
    for name, value in sim.env.items():
        monkeypatch.setenv(name, value)
    prepare_queue()
    with transaction() as queue:
        return queue.add_request(request_for(resolve_arm(str(sim.arm()), {}), runs_dir=sim.runs, key=None))


@pytest.mark.parametrize(("woke", "jobs", "missed"), [("2031-01-04 03:40", 1, 3), ("2031-01-04 09:00", 0, 4)])
def test_a_laptop_that_slept_through_three_nights(order_id, woke, jobs, missed):
    with transaction() as queue:
        add_schedule(queue, order_id, Timetable(cron="0 3 * * *"), START)
        for _ in range(2):
            fire_due(queue, datetime.fromisoformat(woke).replace(tzinfo=UTC))
        (record,) = latest_missed(queue, 10)

        assert (len(queue.jobs("true")), record.count, record.first_at[:16]) == (jobs, missed, "2031-01-01T03:00")
        assert live_schedules(queue)[0].next_at.startswith("2031-01-05T03:00")


def test_an_interval_keeps_its_beat_and_a_one_off_fires_once(order_id):
    with transaction() as queue:
        add_schedule(queue, order_id, Timetable(at=START, every_s=3600), START)
        add_schedule(queue, order_id, Timetable(at=START), START)
        for minutes in (7, 67):
            fire_due(queue, START + timedelta(minutes=minutes))

        assert [job["schedule_id"] for job in queue.jobs("true")] == [1, 2]
        assert [(missed.count, missed.reason) for missed in latest_missed(queue, 10)] == [
            (1, "its last job was still waiting")
        ]
        assert [schedule.next_at[:16] for schedule in live_schedules(queue)] == ["2031-01-01T02:00"]


@pytest.mark.parametrize(
    ("readings", "words"),
    [
        ([(0, 60, 0), (4, 60, 0)], "watched for under 5 s"),
        ([(0, 60, 100), (5, 60, 0)], "swap moved by 100 MiB"),
        ([(0, 50, 0), (5, 60, 0)], "moved between 50% and 60%"),
        ([(0, 50, 900), (1, 60, 0), (3, 61, 10), (6, 60, 0)], None),
    ],
)
def test_settling(readings, words):
    settling = Settling(5)
    for at_s, free, swap_mib in readings:
        settling.note(MemoryReading(at_s, free, swap_mib * 2**20))
    assert settling.why_not() is None if words is None else words in settling.why_not()


def test_a_mac_is_kept_awake_only_while_work_is_queued(sim, order_id, monkeypatch):
    (sim.folder / "caffeinate").write_text(f'#!/bin/sh\necho "$@" > "{sim.folder}/asked"\nexec sleep 100\n')
    (sim.folder / "caffeinate").chmod(0o755)
    monkeypatch.setenv("PATH", f"{sim.folder}:{sim.env['PATH']}")
    started = []
    monkeypatch.setattr(dispatcher, "keep_awake", lambda pid: started.append(keep_awake(pid, "darwin")) or started[-1])
    loop = dispatcher.Dispatcher(structlog.get_logger(), sim.runs, SettleTimes(1000, 1000))
    loop.tick()
    assert started == []

    with transaction() as queue:
        number = queue.add_job(order_id)
    loop.tick()
    assert wait_until(lambda: (sim.folder / "asked").exists() and (sim.folder / "asked").read_text()).startswith(
        "-i -w "
    )
    with transaction() as queue:
        queue.end_job(number, "cancelled")
    loop.tick()
    assert [process.poll() for process in started] == [-9]


def test_a_job_waits_out_a_dark_wake_however_long(sim, order_id, monkeypatch):
    capabilities, started = [0x19], []
    monkeypatch.setattr(power, "_capabilities", lambda: lambda: capabilities[0])
    monkeypatch.setattr(dispatcher.Dispatcher, "_start", lambda _, job: started.append(job.number))
    loop = dispatcher.Dispatcher(structlog.get_logger(), sim.runs, SettleTimes(0, 0))
    with transaction() as queue:
        number = queue.add_job(order_id)
    loop.tick()
    loop.tick()
    assert (started, "the Mac is asleep" in loop.waiting_for) == ([], True)

    capabilities[0] = 0x1F
    loop.tick()
    assert started == [number]


def test_a_job_in_a_folder_that_macos_denies_is_refused_by_name(sim, monkeypatch):
    def deny(folder):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setenv("HOME", str(sim.folder))
    monkeypatch.setenv("CAMPAIGN_HOME", str(sim.home))
    request = request_for(resolve_arm(str(sim.arm()), {}), runs_dir=sim.folder / "Desktop" / "runs", key=None)
    request.require_runnable({})
    with monkeypatch.context() as mac:
        mac.setattr(os, "scandir", deny)
        with pytest.raises(CampaignError, match=r"macOS denies a launchd agent access to \S+/Desktop;"):
            request.require_runnable({})
