"""`guard` and `doctor`."""

import shutil
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from campaign.cli.output import Output
from campaign.supervisor.host import HostSurvey
from campaign.support.errors import CampaignError
from campaign.support.files import pretty_json
from campaign.support.outcomes import EXIT_CODES
from monitors.gates import ALL_GATES, DEFAULT_LIMITS, OWN_SWAP, SWAP
from monitors.owner import RunningGuard, StopReason
from monitors.sizes import round_size

_COULD_NOT_START = 126  # as a shell says it


def _our_stops(watch: RunningGuard) -> list[StopReason]:
    return [stop for stop in watch.stops.all if stop.cause != "server_exit"]


def exit_status(watch: RunningGuard) -> int:
    if watch.stops.has("breach", "starved"):
        return EXIT_CODES["incomplete-resource"]
    if _our_stops(watch) or not (down := watch.event("down")):
        return _COULD_NOT_START if watch.stops.has("launch_failed") else EXIT_CODES["interrupted"]
    code: int = down["server_exit_code"]
    return code if code >= 0 else 128 - code


def troubles(watch: RunningGuard) -> Iterator[str]:
    if breach := watch.event("breach"):
        yield f"stopped ({breach['stop_reason']}): {breach['message']}"
        if breach["stop_reason"].startswith("swap") and not breach["message"].startswith(OWN_SWAP.label):
            yield "swap is measured for the whole host, so other programs may have contributed"
    elif ours := _our_stops(watch):
        yield f"stopped: {next((stop for stop in ours if stop.cause == 'starved'), ours[0]).message}"
    if watch.teardown and watch.teardown.processes_left:
        yield f"{watch.teardown.processes_left} process(es) would not die; look for them by hand"


def show_host(output: Output) -> None:
    out = output.out
    survey = HostSurvey(DEFAULT_LIMITS)
    host, gates = survey.facts(), [*survey.gates(), survey.stall_gate()]
    missing = list(_missing(survey, host))
    if output.as_json:
        out.write(pretty_json({"host": host, "gates": gates, "missing": missing}))
        return
    memory = f"{round_size(host['memory_bytes'])} of memory" if host.get("memory_bytes") else "unknown memory"
    out.field("Host", f"{host['system']} {host['release']} on {host['machine']}, {host['cores']} cores, {memory}")
    if limit := host.get("cgroup_limit_bytes"):
        out.field("", f"limited to {round_size(limit)} by a v{host['cgroup_version']} cgroup")
    for found in gates:
        gate = ALL_GATES[found["name"]]
        out.line()
        out.line(gate.name, style="bold")
        out.field("  can fire", found["reason"] or "", status="yes" if found["can_fire"] else "no")
        if found["now"] is not None:
            out.field("  now", gate.show(found["now"]) + (" in use" if gate is SWAP else ""))
        out.field("  source", found["source"] or "unknown")
    out.line()
    for words in missing or ["nothing"]:
        out.field("Missing", words)


def _missing(survey: HostSurvey, host: dict[str, Any]) -> Iterator[str]:
    try:
        survey.require_room()
    except CampaignError as error:
        yield f"room for a run with the default gates: {error}"
    if not survey.stall_gate()["can_fire"]:
        yield "pressure stall information (on Linux, psi=1 at boot), without which max_memory_stall cannot fire"
    if not (find_spec("piper") and find_spec("flask")):
        yield "the 'piper' extra, which the shipped Piper arms need"
    if not find_spec("faster_whisper"):
        yield "the 'quality' extra, for the transcripts that promotion needs"
    if shutil.which("nvidia-smi") and not find_spec("pynvml"):
        yield "the 'gpu' extra, which traces this host's NVIDIA memory"
    if host["system"] == "Darwin" and not shutil.which("caffeinate"):
        yield "caffeinate, which keeps a Mac awake during a run"
    if not shutil.which("ssh-keygen"):
        yield "ssh-keygen, if you want to check signatures without campaign"
