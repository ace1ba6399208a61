"""`submit`."""

import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError
from tzlocal import get_localzone_name

from campaign.arms.overrides import typed_overrides
from campaign.arms.resolve import resolve_arm
from campaign.arms.warnings import config_warnings
from campaign.cli.options import Assignment, Variable
from campaign.cli.queueing import local_time
from campaign.daemon.client import Daemon, NoDaemon
from campaign.daemon.models import Job, Schedule
from campaign.daemon.timetable import Timetable, parse_moment, parse_span, parse_zone
from campaign.evidence.runs import load_assessment, state_of
from campaign.execution.request import request_for
from campaign.supervisor.attempts import warnings_ahead
from campaign.support.errors import CampaignError
from campaign.support.files import pretty_json
from campaign.support.outcomes import EXIT_CODES, REFUSED
from campaign.support.validation import describe
from campaign.views.terminal.output import Screen
from campaign.views.terminal.progress import ProgressDisplay
from campaign.views.terminal.verdict import show_verdict

_POLL_S = 0.25
_WORST_FIRST = (REFUSED, 3, 5, 4, 1, 0)  # the order in which outcomes apply


class SubmitArguments(NamedTuple):
    arms: list[str]
    at: str | None
    every: str | None
    cron: str | None
    timezone: str | None
    wait: bool
    set: list[Assignment]
    var: list[Variable]
    key: Path | None
    runs_dir: Path
    json: bool


def submit(arguments: SubmitArguments, out: Screen, err: Screen) -> int:
    timing, daemon = _timing(arguments), Daemon()
    if arguments.wait and timing and timing.repeats:
        raise CampaignError("--wait would never return for --every or --cron; leave one of them out")
    daemon.status()  # before any download
    variables, overrides = dict(arguments.var), typed_overrides(arguments.set)
    arms = [resolve_arm(arm, variables, overrides) for arm in arguments.arms]
    requests = [request_for(arm.prepared(), runs_dir=arguments.runs_dir, key=arguments.key) for arm in arms]
    for arm in arms:
        for warning in config_warnings(arm):
            err.line(f"campaign: {arm.path}: {warning}")
    names_by_hash = {request.resolved_tts_configuration_sha256: request.name for request in requests}
    for warning in warnings_ahead(arguments.runs_dir, names_by_hash):
        err.line(warning)
    submitted = daemon.submit(requests, timing)
    for name in submitted.differing_secrets:
        err.line(f"campaign: the daemon's {name} differs from yours, and the job will use the daemon's")
    words = err if arguments.json or arguments.wait else out
    for job in submitted.jobs:
        words.line(f"{job.id}: {job.arm} is queued")
    for schedule in submitted.schedules:
        words.line(f"{schedule.id}: {schedule.arm} runs {schedule.when}, next at {local_time(schedule.next_at)}")
    if not arguments.wait:
        if arguments.json:
            out.write(pretty_json(submitted.model_dump(mode="json")))
        return 0
    names = [entry.id for entry in submitted.jobs] + [entry.id for entry in submitted.schedules]
    try:
        results = [_see_through(daemon, name, err if arguments.json else out, err) for name in names]
    except KeyboardInterrupt:
        err.line("campaign: no longer waiting; the work goes on, and `campaign cancel ID` stops it")
        return EXIT_CODES["interrupted"]
    assessments = [assessment for _, assessment in results]
    if arguments.json:
        out.write(pretty_json(assessments if len(names) > 1 else assessments[0]))
    return min((code for code, _ in results), key=_WORST_FIRST.index)


def _timing(arguments: SubmitArguments) -> Timetable | None:
    if arguments.at is None and arguments.every is None and arguments.cron is None:
        if arguments.timezone:
            raise CampaignError("--timezone goes with --at or --cron")
        return None
    if arguments.cron is not None and (arguments.at or arguments.every):
        raise CampaignError("--cron goes alone; --at and --every may go together")
    now = datetime.now(UTC)
    try:
        zone = arguments.timezone or _local_zone()
        if arguments.cron is not None:
            return Timetable(cron=arguments.cron, zone=zone)
        every_s = None if arguments.every is None else parse_span(arguments.every)
        at = (
            now + timedelta(seconds=every_s or 0)
            if arguments.at is None
            else parse_moment(arguments.at, parse_zone(zone), now)
        )
        return Timetable(at=at, every_s=every_s, zone=zone)
    except ValueError as error:
        raise CampaignError(describe(error) if isinstance(error, ValidationError) else str(error)) from None


def _local_zone() -> str:
    try:
        if name := get_localzone_name():
            return name
    except (KeyError, ValueError):
        pass
    if time.timezone == 0 and not time.daylight:
        return "UTC"
    raise ValueError("this host's time zone has no name that we can find; pass --timezone, like Europe/Paris")


def _see_through(daemon: Daemon, name: str, verdict: Screen, err: Screen) -> tuple[int, dict[str, Any] | None]:
    """The exit status that `run` would have had, and the assessment if there is one."""
    entry = _wait_for(daemon, name, err)
    if isinstance(entry, Job) and entry.path and state_of(Path(entry.path)) == "sealed":
        assessment = load_assessment(Path(entry.path))
        show_verdict(verdict, assessment, Path(entry.path))
        return EXIT_CODES[assessment["outcome"]], assessment
    if isinstance(entry, Schedule):
        err.line(f"campaign: {entry.id} was cancelled, or its time was missed")
        return EXIT_CODES["interrupted"], None
    err.line(f"campaign: {entry.id} was {entry.state}" + (f": {entry.reason}" if entry.reason else ""))
    return REFUSED if entry.state == "refused" else EXIT_CODES["interrupted"], None


def _wait_for(daemon: Daemon, name: str, err: Screen) -> Job | Schedule:
    """Goes on through a restart of the daemon, as the job does."""
    entry: Job | Schedule | None = None
    folder = said = None
    with closing(ProgressDisplay(err)) as progress:
        while True:
            try:
                entry = daemon.find(name)
                news = (
                    f"{entry.id} waits: {entry.reason}" if isinstance(entry, Job) and entry.state == "queued" else None
                )
            except NoDaemon:
                news = None if folder else "the daemon has gone; waiting for it to return"
            if isinstance(entry, Schedule) and entry.next_at is None:
                return entry
            if isinstance(entry, Job):
                if entry.path and folder is None and Path(entry.path).is_dir():
                    progress.start(folder := Path(entry.path))
                if entry.ended_at or (folder and state_of(folder) == "sealed"):
                    return entry
            if news and (kind := [word for word in news.split() if word.isalpha()]) != said:  # not for each new figure
                said = kind
                err.line(news)
            time.sleep(_POLL_S)
