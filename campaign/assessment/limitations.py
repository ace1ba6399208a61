"""What a run could not observe, and what should make its reader careful, in words."""

import math
from collections.abc import Iterator

from campaign.assessment.model import ResourceGate
from campaign.assessment.outcome import last_followed, server_is_ours
from campaign.evidence.records import Evidence
from monitors.gates import GPU, SWAP
from monitors.probes.nvidia import WITHOUT
from monitors.sizes import round_size


def limitations(evidence: Evidence, gate: ResourceGate) -> Iterator[str]:
    """The assessment's `limitations`: first the guard's, then the server's and the requests'."""
    if evidence.ending.recovered:
        yield "this run was cut off, and was recovered and sealed afterwards"
    for failure in evidence.runtime.self_test_failures or ():
        yield f"the user went on with a guard that failed its self-test: {failure}"
    if gate.breach and gate.breach.gate == SWAP.name and gate.breach.caused_by != "others":
        own = gate.max_observed_server_swap_bytes
        share = "this system does not tell the server's share"
        if own is not None:
            share = f"the server's own was {round_size(own)}"
        yield f"swap is measured for the whole host, so other programs may have contributed; {share}"
    if unread := gate.sources.get(GPU.figure, "").partition(WITHOUT)[2]:
        yield f"GPU memory leaves out {unread}, which gave no figure"
    if gate.pressure.oom_kills:
        yield f"the kernel killed {gate.pressure.oom_kills} process(es) on this host for lack of memory"
    if gate.failed_readings:
        yield f"{gate.failed_readings} of the guard's {gate.samples} samples lacked a gated figure"
    yield from _about_the_server(evidence, gate)
    down = evidence.guard_event("down")
    if down and down.log_cut_bytes:
        yield f"{down.log_cut_bytes} bytes were cut from the middle of server.log"
    for name, count in sorted(evidence.damaged_rows.items()):
        yield f"{count} damaged row(s) of {name} were left out"
    if any(row.failure and row.failure.kind in ("timeout", "response_too_large") for row in evidence.cases[:-1]):
        yield "the server may have gone on with an abandoned request, and so slowed the case after it"
    if any(row.framing == "close" and not row.failure for row in evidence.cases):
        yield "the server ends answers by closing the connection, so a stream of no stated length could be cut unseen"
    yield from _about_what_was_asked(evidence, gate)


def _about_what_was_asked(evidence: Evidence, gate: ResourceGate) -> Iterator[str]:
    for cold in (row for row in evidence.cases[:1] if row.not_ready_answers):
        yield (
            f"the server passed for ready, and then answered 503 for {cold.not_ready_s or 0:.1f} s "
            f"({cold.not_ready_answers} request(s)); the cold request's time leaves that out"
        )
    successes = [row for row in evidence.cases if not row.failure]
    if untimed := sum(bool(row.audio_s) and row.ttfa_ms is None for row in successes):
        yield f"{untimed} answer(s) were compressed streams, so they have totals and no first-audio time or stalls"
    lengths = [(row.audio_s, row.token_audio_s) for row in successes if row.audio_s and row.token_audio_s]
    if uneven := sum(not math.isclose(*pair, rel_tol=0.1, abs_tol=0.25) for pair in lengths):
        yield f"in {uneven} answer(s) the decoder gave another length of audio than the frames stand for"
    is_unread = gate.maximum_observed_completed_generation_allocator_peak_bytes is None
    if successes and is_unread and (path := evidence.arm.configuration["server"].get("allocator_path")):
        yield f"GET {path} never gave a peak_bytes, so the allocator's peak is unknown"
    for source in evidence.runtime.sources:
        if source.why_unread:
            yield f"the declared source {source.file} was not hashed: {source.why_unread}"
        elif source.declared_sha256 not in (None, source.sha256):
            yield f"the declared source {source.file} is not the version that the arm's lines and note are about"
        elif any(span.sha256 is None for span in source.lines):
            yield f"the declared source {source.file} ends before the lines that the arm names"


def _about_the_server(evidence: Evidence, gate: ResourceGate) -> Iterator[str]:
    server, readiness = evidence.arm.parsed().server, evidence.ending.readiness
    if (followed := last_followed(evidence)) and followed.processes:
        yield f"the server's figures are those of {followed.message}"
    elif followed:
        yield f"the server's memory went unseen, as {followed.message}"
    elif not server_is_ours(evidence):
        yield "the server is outside our process tree: its memory was not observed, and the listener is not proved ours"
    if server.url:
        yield "the server was already running: its start-up, log and other clients went unseen, and the baseline has it"
        if not server.stop_command:
            yield "the arm has no stop_command, so a breach stops the requests and not the server"
    if readiness and readiness.listener == "remote":
        yield "the server is on another host, and the guard watched only this one"
    if readiness and readiness.listener == "unverified":
        yield "the system would not say which process holds the port, so the listener is not proved ours"
    if readiness and readiness.listens_beyond_loopback:
        yield "the server listened on every network interface, so others could have sent it work"
    if gate.managed_down_exit_code:
        yield "teardown could not confirm that the server is gone; look for it by hand"
