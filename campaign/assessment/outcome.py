"""How a run ended: every reason to stop, and the outcome that follows from them."""

from typing import get_args

from campaign.assessment.model import BreachRecord, Outcome, ResourceGate, Tts
from campaign.evidence.records import Evidence, GuardEvent, Stop
from monitors.causes import Cause, ServerCause

DEATHS: tuple[Cause, ...] = ("server_exit", "server_lost")
ENGINE_UNCHECKED = "the run ended before the measured processes were shown to make the speech"


def stops_of(evidence: Evidence) -> list[Stop]:
    """The guard's and the supervisor's stops, oldest first, each cause once."""
    guards = [
        Stop(cause=event.cause or "breach", message=event.message or "", at=event.at)
        for event in evidence.guard
        if event.event in ("stop", "breach")
    ]
    first: dict[Cause, Stop] = {}
    for stop in sorted([*guards, *evidence.ending.stops], key=lambda stop: stop.at):
        first.setdefault(stop.cause, stop)
    return list(first.values())


def outcome_of(evidence: Evidence, stops: list[Stop], gate: ResourceGate, tts: Tts) -> tuple[Outcome, str]:
    """The outcome, and its reason in words. A breach outranks an interruption, and that the server's own faults."""
    if breach := gate.breach:
        if not is_left_alone(evidence):
            return "incomplete-resource", f"{breach.message}, {_when(breach)}"
        when = "before the first request" if breach.phase in ("baseline", "startup") else _when(breach)
        return "incomplete-resource", f"{breach.message}, {when}; the server was left running"
    if interruptions := [stop for stop in stops if stop.cause not in get_args(ServerCause)]:
        return "interrupted", interruptions[0].message
    if evidence.guard_event("down") is None:
        return "interrupted", "the guard did not watch to the end"
    if stops:  # its exit says more than the failed request that the exit caused
        return "incomplete-server", next((stop for stop in stops if stop.cause == "server_exit"), stops[0]).message
    if tts.cold_failure:
        return "incomplete-server", f"the cold request failed: {tts.cold_failure.message}"
    if tts.failed_warm_cases:
        return "incomplete-cases", f"{len(tts.failed_warm_cases)} of {tts.expected_warm_cases} cases failed"
    return "complete", "the last launch ran to its end" if evidence.runtime.sizing else "every case succeeded"


def _when(breach: BreachRecord) -> str:
    by_phase = {
        "baseline": "before the launch",
        "startup": "during start-up",
        "setup": "during the setup requests",
        "cold": "at the cold request",
        "warm": f"during {breach.case_id}" if breach.case_id else "between cases",
        "trial": f"in the {breach.case_id} trial",
        "load": f"under load, in {breach.case_id}",
        "size": f"at {breach.case_id}",
        "probe": "during the streaming probe",
        "teardown": "during teardown",
    }
    return by_phase.get(breach.phase or "", "at an unknown point")


def died_in_service(evidence: Evidence, stops: list[Stop]) -> bool:
    """Whether the server died after it was ready, before any other stop: a host's shutdown is not its fault."""
    return bool(evidence.ending.readiness and stops and stops[0].cause in DEATHS)


def server_is_ours(evidence: Evidence) -> bool:
    """Whether the server is in the guard's process tree."""
    readiness, server = evidence.ending.readiness, evidence.arm.parsed().server
    if evidence.guard_event("follow"):
        return False
    if readiness:
        return readiness.listener in ("ours", "unverified")
    return server.command is not None and server.stop_command is None


def last_followed(evidence: Evidence) -> GuardEvent | None:
    """The guard's last word on a server that is not our child: how many `processes` it measured, or why none."""
    return next((event for event in reversed(evidence.guard) if event.event == "follow"), None)


def is_left_alone(evidence: Evidence) -> bool:
    """Whether the arm has no way to stop its server."""
    server = evidence.arm.parsed().server
    return not (server.command or server.stop_command)


def server_is_remote(evidence: Evidence) -> bool:
    """Whether the server is on another host."""
    return evidence.ending.readiness is not None and evidence.ending.readiness.listener == "remote"
