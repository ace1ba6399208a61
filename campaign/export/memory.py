"""The service's memory limit, from the highest peak in the evidence."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from campaign.assessment.fingerprint import differences
from campaign.custody.history import PastVerdict, server_key, verdict_in
from campaign.custody.verified import read_verified
from campaign.evidence.runs import is_sizing, runs_in
from campaign.support.errors import CampaignError
from monitors.gates import SERVER
from monitors.sizes import MIB, round_size

_MARGIN = 0.25  # a cgroup also counts the kernel's memory, and all of a library that the server was the first to load
_LEAST_MARGIN_BYTES = 32 * MIB


class MemoryLimit(NamedTuple):
    limit_bytes: int | None
    why: str


def memory_limit(
    assessment: dict[str, Any], sizings: list[dict[str, Any]], *, gate_bytes: int | None, requests: int
) -> MemoryLimit:
    """The highest peak, with a margin and any slow growth, and within the arm's gate. `sizings` are assessments."""
    own_peak = assessment["resource_gate"].get("max_observed_server_memory_bytes")
    if assessment.get("capacity"):  # its own peak is that of a probe that gave way
        own_peak, sizings = None, [assessment, *sizings]
    peaks = [(own_peak, "over its start, the cases, the trials and any load")]
    peaks += [(each["capacity"]["memory_bytes"], f"within the capacity of {each['run_id']}") for each in sizings]
    peak, where = max(peaks, key=lambda each: each[0] or 0)
    if not peak:
        source = f"; this is the arm's {SERVER.name}" if gate_bytes else ""
        return MemoryLimit(gate_bytes, f"the server's memory was not measured{source}")
    why = f"the server's peak was {round_size(peak)}, {where}"
    margin = max(_MARGIN * peak, _LEAST_MARGIN_BYTES)
    growth = _growth_per_request(assessment) * requests
    limit = math.ceil((peak + margin + growth) / MIB) * MIB
    if gate_bytes and (own_peak or 0) <= gate_bytes < limit:
        return MemoryLimit(gate_bytes, f"{why}, and the arm's {SERVER.name} allows no more")
    grown = f", and {round_size(growth)} for its growth over {requests:,} requests" if growth else ""
    return MemoryLimit(limit, f"{why}; {round_size(margin)} is added as a margin{grown}")


def _growth_per_request(assessment: dict[str, Any]) -> int:
    """What the server keeps of each request, where that is too little to be a leak."""
    trial = (assessment.get("trials") or {}).get("memory_growth")
    return int(trial["figures"].get("bytes_per_request") or 0) if trial and trial["status"] == "pass" else 0


def sizings_of(
    verdict: PastVerdict, runs_dir: Path, *, signers: Path | None, key: Path | None
) -> Iterator[dict[str, Any]]:
    """The assessments that `campaign size` signed for the same server, files and packages."""
    for folder in filter(is_sizing, (run.folder for run in runs_in(runs_dir))):
        with suppress(CampaignError):  # one that does not verify is no evidence
            sized = verdict_in(folder).verdict
            is_alike = server_key(sized.configuration) == server_key(verdict.configuration)
            if (
                is_alike
                and sized.fingerprint
                and verdict.fingerprint
                and not differences(sized.fingerprint, verdict.fingerprint)
            ):
                yield read_verified(folder, signers=signers, key=key).assessment
