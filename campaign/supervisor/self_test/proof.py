"""Runs the self-test, and remembers in $CAMPAIGN_HOME what it found of each kind of host."""

import asyncio
import os
import platform
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from campaign._version import __version__
from campaign.supervisor.self_test.exercise import Disturbed, exercise_the_guard
from campaign.supervisor.self_test.findings import Check, SelfTest
from campaign.supervisor.self_test.system_tools import compare_host
from campaign.support.errors import CampaignError, HostBusy
from campaign.support.files import sha256_of_content, write_whole
from campaign.support.home import home_folder, make_home
from campaign.support.privacy import anonymous_text
from monitors.probes import STAND_IN_VARIABLE, scripted

_FOLDER = "self-tests"
_TRIES = 3
_GO_ON = "to run all the same, with a result that cannot be promoted, add --set allow_failed_self_test=true"


def self_test(facts: dict[str, Any], *, thorough: bool) -> SelfTest:
    """Tries the guard, and remembers the result. `facts` are the host's. Only `thorough` asks the system's tools."""
    checks, disturbance = _exercise(thorough=thorough)
    result = SelfTest(_kind_of_host(facts), checks + (compare_host() if thorough else []), disturbance)
    if result.status != "not_run":
        with suppress(OSError, CampaignError):  # it is then tried again
            make_home(_FOLDER)
            write_whole(_record_of(facts), result.status.encode())
    return result


def _exercise(*, thorough: bool) -> tuple[list[Check], str | None]:
    """The checks, or else what disturbed every try."""
    for _ in range(_TRIES):
        try:
            return asyncio.run(exercise_the_guard(thorough=thorough)), None
        except (Disturbed, OSError) as error:
            disturbance = anonymous_text(str(error))
    return [], disturbance


def require_proven_guard(facts: dict[str, Any], *, may_fail: bool, tell: Callable[[str], None]) -> list[str] | None:
    """Tests the guard, unless it has passed on this kind of host. Raises if it fails, unless it `may_fail`.

    Returns the failures, for the run's record. None is a stand-in host that asks for no test.
    """
    if scripted("skips_self_test", bool):
        return None
    earlier = None
    with suppress(OSError):
        earlier = _record_of(facts).read_bytes()
    if earlier == b"pass":
        return []
    result = self_test(facts, thorough=earlier == b"fail")  # the quick part must not clear what the whole found
    if result.status == "pass":
        tell("campaign: the guard passed its self-test, which is run once on each kind of host")
        return []
    failures = result.failures or [f"it could not be finished: {result.disturbance}"]
    words = f"the guard did not pass its self-test on this host ({'; '.join(failures)})"
    if not may_fail:
        if result.status == "not_run":
            raise HostBusy(f"{words}; try again when the host is quieter, or {_GO_ON}")
        raise CampaignError(f"{words}; please report what `campaign doctor --self-test` prints; {_GO_ON}")
    tell(f"campaign: {words}; going on, as allow_failed_self_test is set")
    return failures


def _kind_of_host(facts: dict[str, Any]) -> dict[str, Any]:
    """What decides whether the guard works. A kernel's release loses its suffix, which may name whoever built it."""
    return {
        "campaign": __version__,
        "python": platform.python_version(),
        "system": facts["system"],
        "release": facts["release"].partition("-")[0],
        "machine": facts["machine"],
        "cgroup_version": facts.get("cgroup_version"),
        "stand_in_probe": bool(os.environ.get(STAND_IN_VARIABLE)),
    }


def _record_of(facts: dict[str, Any]) -> Path:
    kind = _kind_of_host(facts) | {"release": facts["release"], "probe": os.environ.get(STAND_IN_VARIABLE)}
    return home_folder() / _FOLDER / sha256_of_content(kind)[:16]
