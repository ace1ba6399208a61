"""The `compatibility` section: does it stream, which model is loaded, and which sources were there."""

from campaign.assessment.model import (
    CompatibilityResults,
    HashedSource,
    ModelAttestation,
    ProbeFinding,
    ProbeResult,
)
from campaign.evidence.probes import ModelLists, ModelStatus, SourceFile, StreamingProbe
from campaign.evidence.records import PROBE, Evidence

_SUPPORTED = {"streamed": True, "unsupported": False}  # one piece may mean that the field was ignored
_BUSY = (408, 429, 502, 503, 504)


def judge_compatibility(evidence: Evidence) -> CompatibilityResults:
    probe = evidence.probe and judge_probe(evidence.probe)
    sources = [_hashed(source) for source in evidence.runtime.sources]
    refusal = None
    if probe and probe.result == "unsupported":
        refusal = {
            "file": PROBE,
            "observation": probe.observation,
            "source_compatibility_claim_is_not_a_measured_latency_result": True,
        }
    return CompatibilityResults(
        stream_true_supported=_SUPPORTED.get(probe.result) if probe else None,
        actual_negative_http_preflight=refusal,
        native_source=sources[0].document() if sources else None,
        streaming_probe=probe,
        model=attest(evidence.model_lists),
        sources=sources,
    )


def judge_probe(probe: StreamingProbe) -> ProbeFinding:
    """Says what the streaming probe showed."""
    result, observation = _probe_result(probe)
    return ProbeFinding(result=result, observation=observation, streamed=probe.streamed, buffered=probe.buffered)


def _probe_result(probe: StreamingProbe) -> tuple[ProbeResult, str]:
    streamed, buffered = probe.streamed, probe.buffered
    if (failure := streamed.failure) is None:
        if (streamed.pieces or 0) > 1:
            return "streamed", f"accepted, and arrived in {streamed.pieces} pieces"
        return "accepted_in_one_piece", "accepted, but arrived in one piece"
    seen = f"the streamed request failed after {streamed.bytes_received} bytes ({failure.message})"
    may_be_refusal = failure.kind in ("http_error", "transport_error", "invalid_audio") and not streamed.is_unreadable
    if not may_be_refusal or streamed.http_status in _BUSY:
        return "inconclusive", f"{seen}, which is no refusal to stream"
    if buffered is None or buffered.failure:
        return "inconclusive", f"{seen}, and the server then answered no buffered request"
    return "unsupported", f"{seen}, and the server then answered a buffered one"


def attest(lists: ModelLists | None) -> ModelAttestation:
    """Says whether the server's list of models confirms the one that the arm expects."""
    if lists is None:
        return ModelAttestation(status="not_attested", reason="the server was not asked which model it has loaded")
    status, reason = _attestation(lists)
    return ModelAttestation(status=status, reason=reason, expected=lists.expected, reported=lists.after_cold)


def _attestation(lists: ModelLists) -> tuple[ModelStatus, str]:
    asked, names = f"GET {lists.path}", set(lists.after_cold or ())
    if not names:
        return "not_attested", f"{asked} {lists.why_unread or 'named no model'}"
    if lists.is_echo:
        return "not_attested", f"{asked} holds the name itself, so the answer may be an echo"
    if len(names) > 1:  # only what the cold request added is known to be loaded
        names = set() if lists.before_cold is None else names - set(lists.before_cold)
        if not names or (lists.expected not in names and lists.expected in (lists.after_cold or ())):
            return "not_attested", f"{asked} lists several names, which may be aliases or models on disk"
    if lists.expected in names:
        return "confirmed", f"{asked} names {lists.expected} after the cold request"
    return "mismatch", f"the server has loaded {', '.join(sorted(names)[:5])}, and the arm expects {lists.expected}"


def _hashed(source: SourceFile) -> HashedSource:
    matches = source.sha256 == source.declared_sha256 if source.sha256 and source.declared_sha256 else None
    return HashedSource(file=source.file, sha256=source.sha256, matches_declared_sha256=matches, lines=source.lines)
