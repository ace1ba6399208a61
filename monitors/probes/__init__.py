"""Readings from the system, one module for each kind."""

import importlib
import os
import sys
from collections.abc import Callable
from typing import TypeVar

from monitors.probes.base import HostProbe, ProcessTable

STAND_IN_VARIABLE = "CAMPAIGN_HOST_PROBE"

Fact = TypeVar("Fact")


def host_probe() -> HostProbe:
    """This system's probe, or the stand-in (`module:callable`) with which tests script a host."""
    if stand_in := os.environ.get(STAND_IN_VARIABLE):
        module, _, factory = stand_in.partition(":")
        probe: HostProbe = getattr(importlib.import_module(module), factory)()
        return probe
    if _system() == "darwin":
        from monitors.probes.macos import MacHost

        return MacHost()
    from monitors.probes.linux import LinuxHost

    return LinuxHost()


def scripted(name: str, real: Callable[[], Fact]) -> Fact:
    """What a stand-in says by this name, if there is one and it does. No run with a stand-in is promotable."""
    return getattr(host_probe(), name, real)() if os.environ.get(STAND_IN_VARIABLE) else real()


def census_of(host: HostProbe) -> dict[str, int | None]:
    """The host's census, which a stand-in need not take."""
    return host.census() if hasattr(host, "census") else {}


def process_table() -> ProcessTable:
    """This system's way to find and measure processes."""
    if _system() == "darwin":
        from monitors.probes.macos import MacProcesses

        return MacProcesses()
    from monitors.probes.procfs import LinuxProcesses

    return LinuxProcesses()


def _system() -> str:
    if sys.platform not in ("linux", "darwin"):
        raise OSError(f"the guard runs on Linux and macOS, not on {sys.platform}")
    return sys.platform
