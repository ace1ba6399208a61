"""What `doctor` prints."""

from campaign.supervisor.doctor import Diagnosis
from campaign.supervisor.self_test.findings import SelfTest
from campaign.views.terminal.output import Screen
from monitors.gates import ALL_GATES, SWAP
from monitors.sizes import round_size


def show_diagnosis(screen: Screen, diagnosis: Diagnosis) -> None:
    host = diagnosis.host
    memory = f"{round_size(host['memory_bytes'])} of memory" if host.get("memory_bytes") else "unknown memory"
    screen.field("Host", f"{host['system']} {host['release']} on {host['machine']}, {host['cores']} cores, {memory}")
    if limit := host.get("cgroup_limit_bytes"):
        screen.field("", f"limited to {round_size(limit)} by a v{host['cgroup_version']} cgroup")
    for found in diagnosis.gates:
        gate = ALL_GATES[found["name"]]
        screen.line()
        screen.line(gate.name, style="bold")
        screen.field("  can fire", found["reason"] or "", status="yes" if found["can_fire"] else "no")
        if found["now"] is not None:
            screen.field("  now", gate.show(found["now"]) + (" in use" if gate is SWAP else ""))
        screen.field("  source", found["source"] or "unknown")
    screen.line()
    for missing in diagnosis.missing or ["nothing"]:
        screen.field("Missing", missing)


def show_self_test(screen: Screen, result: SelfTest) -> None:
    host = result.host
    words = f"campaign {host['campaign']}, Python {host['python']}, {host['system']} {host['release']}"
    screen.field("Host", f"{words} on {host['machine']}" + (", with a stand-in probe" * host["stand_in_probe"]))
    for place, check in enumerate(result.checks):
        screen.field("" if place else "Checks", f"{check.name}: {check.detail}", status=check.status)
    disturbance = result.disturbance and f"the guard could not be tried: {result.disturbance}"
    screen.field("Self-test", disturbance or "", status=result.status)
    if host["system"] == "Darwin":
        screen.line("No Mac had run campaign when it was released, so please report this result, good or bad.")
