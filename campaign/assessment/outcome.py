"""How a run ended: every reason to stop, and the outcome that follows from them."""

from typing import get_args

from campaign.assessment.model import Outcome, ResourceGate, Tts
from campaign.evidence.records import Evidence, Stop
from monitors.causes import Cause, ServerCause

_DEATHS: tuple[Cause, ...] = ("server_exit", "server_lost")


def stops_of(evidence: Evidence) -> list[Stop]:
    """The guard's and the supervisor's, oldest first, each cause once."""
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
    if breach := gate.breach:
        when = {"baseline": "before the launch", "startup": "during start-up", "teardown": "during teardown"}
        when |= {
            "cold": "at the cold request",
            "warm": f"during {breach.case_id}" if breach.case_id else "between cases",
            "setup": "during the setup requests",
            "load": f"under load, in {breach.case_id}",
            "probe": "during the streaming probe",
        }
        return "incomplete-resource", f"{breach.message}, {when.get(breach.phase or '', 'at an unknown point')}"
    if ours := [stop for stop in stops if stop.cause not in get_args(ServerCause)]:
        return "interrupted", ours[0].message
    if evidence.guard_event("down") is None:
        return "interrupted", "the guard did not watch to the end"
    if stops:  # its exit says more than the failed request that the exit caused
        return "incomplete-server", next((stop for stop in stops if stop.cause == "server_exit"), stops[0]).message
    if tts.cold_failure:
        return "incomplete-server", f"the cold request failed: {tts.cold_failure.message}"
    if tts.failed_warm_cases:
        return "incomplete-cases", f"{len(tts.failed_warm_cases)} of {tts.expected_warm_cases} cases failed"
    return "complete", "every case succeeded"


def died_in_service(evidence: Evidence, stops: list[Stop]) -> bool:
    """Only as the first stop: a shutdown that signals every process is no fault of the server."""
    return bool(evidence.ending.readiness and stops and stops[0].cause in _DEATHS)
