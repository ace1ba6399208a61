"""`campaign submit`: from arms and typed times to jobs and schedules in the daemon's queue."""

import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pydantic import ValidationError
from tzlocal import get_localzone_name

from campaign.arms.resolve import ResolvedArm
from campaign.arms.warnings import config_warnings
from campaign.daemon.client import Daemon
from campaign.daemon.models import Submitted
from campaign.daemon.timetable import Timetable, parse_moment, parse_span, parse_zone
from campaign.execution.request import request_for
from campaign.supervisor.attempts import warnings_ahead
from campaign.support.errors import CampaignError
from campaign.support.validation import describe


def submit_arms(
    arms: Sequence[ResolvedArm],
    timetable: Timetable | None,
    *,
    runs_dir: Path,
    key: Path | None,
    tell: Callable[[str], None],
) -> Submitted:
    """Fetch the arms' assets, freeze them, and queue all or none. Warnings go to `tell`."""
    requests = [request_for(arm.prepared(), runs_dir=runs_dir, key=key) for arm in arms]
    for arm in arms:
        for warning in config_warnings(arm):
            tell(f"campaign: {arm.path}: {warning}")
    names_by_hash = {request.resolved_tts_configuration_sha256: request.name for request in requests}
    for warning in warnings_ahead(runs_dir, names_by_hash):
        tell(warning)
    submitted = Daemon().submit(requests, timetable)
    for name in submitted.differing_secrets:
        tell(f"campaign: the daemon's {name} differs from yours, and the job will use the daemon's")
    return submitted


def parse_timetable(*, at: str | None, every: str | None, cron: str | None, timezone: str | None) -> Timetable | None:
    """The timetable that these options of `submit` give, or None to run at once."""
    if at is None and every is None and cron is None:
        if timezone:
            raise CampaignError("--timezone goes with --at or --cron")
        return None
    if cron is not None and (at or every):
        raise CampaignError("--cron goes alone; --at and --every may go together")
    now = datetime.now(UTC)
    try:
        zone = timezone or _local_zone()
        if cron is not None:
            return Timetable(cron=cron, zone=zone)
        every_s = None if every is None else parse_span(every)
        first = now + timedelta(seconds=every_s or 0) if at is None else parse_moment(at, parse_zone(zone), now)
        return Timetable(at=first, every_s=every_s, zone=zone)
    except ValidationError as error:
        raise CampaignError(describe(error)) from None
    except ValueError as error:
        raise CampaignError(str(error)) from None


def _local_zone() -> str:
    try:
        if name := get_localzone_name():
            return name
    except (KeyError, ValueError):
        pass
    if time.timezone == 0 and not time.daylight:
        return "UTC"
    raise ValueError("this host's time zone has no name that we can find; pass --timezone, like Europe/Paris")
