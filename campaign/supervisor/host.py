"""This host before a launch: its facts, whether it is fit to start, and which gates can fire."""

import os
import platform
from contextlib import suppress
from pathlib import Path
from typing import Any

from campaign.support.errors import CampaignError, HostBusy
from monitors.gates import GATES, SERVER, STALL, SWAP, Limits, find_breach
from monitors.probes import host_probe, process_table
from monitors.sampler import Sampler


class HostSurvey:
    """One sample of this host, taken as the guard would take it."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        try:
            self._probe = host_probe()
            self._sampler = Sampler(self._probe, process_table(), limits)
        except (OSError, ValueError) as error:
            raise CampaignError(f"this host's memory cannot be read, so nothing could guard it: {error}") from None
        self.sample = self._sampler.take(())

    def require_room(self) -> None:
        """Raises if the host cannot be guarded, or HostBusy if it is already beyond a gate."""
        if unread := self._sampler.unread:
            raise CampaignError(f"this host gives no usable figure for {' or '.join(unread)}; see `campaign doctor`")
        if breach := find_breach(self.sample, self._limits):
            raise HostBusy(
                f"the host is already beyond a gate: {breach}; close other programs, or change {breach.gate.name}"
            )

    def cannot_fire(self) -> dict[str, str]:
        """By gate name, why it cannot fire on this host."""
        return {gate["name"]: gate["reason"] for gate in (*self.gates(), self.stall_gate()) if gate["reason"]}

    def stall_gate(self) -> dict[str, Any]:
        """Describes the stall gate as `gates` does the others, but with no reading: that would take seconds."""
        self._sampler.read_strain(())
        can_fire = self._sampler.take(()).memory_stall_percent is not None
        reason = None if can_fire else "the host gives no figure for memory stalls"
        source = self._sampler.sources().get("pressure")
        return {"name": STALL.name, "can_fire": can_fire, "reason": reason, "now": None, "source": source}

    def facts(self) -> dict[str, Any]:
        """Describes the host for runtime.json, with nothing that names the machine or its user."""
        return {
            "system": platform.system(),
            "release": platform.mac_ver()[0] or platform.release(),
            "machine": platform.machine(),
            "processor": _linux_processor(),
            "cores": os.cpu_count(),
            "gpus": self._sampler.gpu.names if self._sampler.gpu else None,
        } | self._probe.facts()

    def gates(self) -> list[dict[str, Any]]:
        """For each gate: whether it can fire here or why not, its reading now, and where that comes from."""
        sampler, gates = self._sampler, []
        sources = sampler.sources() | {"gpu_memory_bytes": "NVML"}
        for name, gate in GATES.items():
            figure = "swap_used_bytes" if gate is SWAP else gate.figure
            reading = getattr(self.sample, figure)
            unreadable = "the system gives no usable figure" if reading is None and gate is not SERVER else None
            reason = sampler.cannot_fire.get(name) or unreadable
            gates.append(
                {"name": name, "can_fire": not reason, "reason": reason, "now": reading, "source": sources.get(figure)}
            )
        return gates


def _linux_processor() -> str | None:
    with suppress(OSError), Path("/proc/cpuinfo").open(errors="replace") as lines:
        return next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), None)
    return None
