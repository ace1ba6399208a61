"""What `check` and `run` say of an arm on this host, before anything starts."""

import sys
from collections.abc import Iterator

from campaign.arms.resolve import ResolvedArm
from campaign.assessment.requirements import NAME_IT
from campaign.supervisor.outside import IN_A_VIRTUAL_MACHINE, FoundServer, behind_a_client
from campaign.supervisor.plan import neighbour_probes, search_for
from campaign.support.errors import BadSetting
from monitors.gates import ALL_GATES, DEFAULT_LIMITS, SERVER
from monitors.neighbours import ask

_LIVE_SERVER = (
    "the server is in service, and after the cases the trials send it overlapping requests, dropped ones and a "
    "made-up voice; if its users must not feel a fault, run the arm on a copy"
)
_LIVE_SIZING = (
    "the server is in service, and size pushes it until something gives way, and cannot stop it or free its memory; "
    "if its users must not feel that, size a copy"
)


def find_running_server(resolved: ResolvedArm) -> FoundServer | None:
    """The server of a `url` or of a client command, if it is up. Raises if the arm names one that is not there."""
    server = resolved.arm.server
    is_running = server.url or (server.naming_keys and resolved.arm.request.engine_class.runs_the_command)
    try:
        return search_for(resolved).find() if is_running else None
    except BadSetting as error:
        raise resolved.fault(error.key, str(error)) from None


def require_neighbours(resolved: ResolvedArm) -> None:
    """Raises unless each neighbour answers now, as its silence later would otherwise show nothing."""
    for neighbour in neighbour_probes(resolved.arm.neighbours):
        try:
            ask(neighbour)
        except OSError as error:
            why = error.strerror or error
            raise resolved.fault(
                "neighbours", f"{neighbour.name} does not answer: {why}; start it, or remove it"
            ) from None


def forewarnings(
    resolved: ResolvedArm, found: FoundServer | None, cannot_fire: dict[str, str], *, is_sizing: bool = False
) -> Iterator[str]:
    """Names each gate that the arm set and that cannot be measured. `cannot_fire` has the host's reasons, by gate."""
    server, reasons = resolved.arm.server, dict(cannot_fire)
    is_a_command = resolved.arm.request.engine_class.runs_the_command
    if found and not found.processes.pids:
        reasons[SERVER.name] = found.processes.words + ("" if found.image else f"; if it runs here, {NAME_IT}")
    elif sys.platform != "linux" and search_for(resolved).launched:
        reasons[SERVER.name] = IN_A_VIRTUAL_MACHINE
    elif is_a_command and not found and (service := behind_a_client(server.command or [""])):
        reasons[SERVER.name] = service.processes.words
    if found and found.is_remote:
        reasons = dict.fromkeys(ALL_GATES, found.processes.words) | {SERVER.name: reasons[SERVER.name]}
    for name, limit in resolved.arm.gates.limits.items():
        if name in reasons and limit != DEFAULT_LIMITS.get(name):
            yield f"gates.{name} cannot be measured: {reasons[name]}"
    if server.url and not found:
        yield f"nothing listens at server.url; a run waits {server.ready_timeout_s:g} s for the server to be started"
    if found and found.behind is not None:
        doubt = "may not be what the command asks" if is_a_command else "does not hold the port"
        yield f"{found.processes.words} {doubt}, so it counts only if a request makes it work"
    if found and not server.stop_command:
        yield _LIVE_SIZING if is_sizing else _LIVE_SERVER
