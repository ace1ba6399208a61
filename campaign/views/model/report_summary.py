"""A run's verdict and custody in a reader's terms. HTML and Markdown both draw on these, so they cannot disagree."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from campaign.views.model import standing
from campaign.views.model.loose import Loose
from campaign.views.model.phrases import FIGURES, UNKNOWN, Fact
from campaign.views.model.playout_words import was_streamed
from campaign.views.model.report_facts import RunFacts
from campaign.views.model.report_gates import gates_of
from campaign.views.terminal.output import clock
from campaign.views.terminal.verdict import cases_of, outcome_of, promotion_of
from monitors.sizes import round_size

Tone = Literal["good", "bad", "warn", "live", "plain"]

CUSTODY_CHECKS = ("signature", "trust", "evidence", "verdict")
_HEADLINES = {
    "complete": "Completed within its limits",
    "incomplete-resource": "Stopped at a memory limit",
    "incomplete-server": "The server failed",
    "incomplete-cases": "Some cases failed",
    "interrupted": "Interrupted before the end",
}
_TONES: dict[str, Tone] = {
    **dict.fromkeys(("complete", "pass", "promotable", "ok", "confirmed", "win"), "good"),
    **dict.fromkeys(("incomplete-resource", "incomplete-server", "incomplete-cases"), "bad"),
    **dict.fromkeys(("fail", "rejected", "refused", "unreadable", "mismatch", "loss"), "bad"),
    **dict.fromkeys(("interrupted", "pending", "cut-off", "withheld"), "warn"),
    **dict.fromkeys(("not_applicable", "not_evaluated", "not_checked", "not_attested", "inconclusive"), "warn"),
    **dict.fromkeys(("unsupported", "draw"), "warn"),
    "running": "live",
}


class Verdict(NamedTuple):
    status: str
    tone: Tone
    headline: str
    why: str | None
    promotion: str | None = None
    beside: str = ""  # the policy and the caveats, which go wherever the promotion status does
    facts: tuple[Fact, ...] = ()


class Tile(NamedTuple):
    label: str
    value: str
    note: str


class Custody(NamedTuple):
    """What `verify` found. Views check nothing themselves."""

    checks: Mapping[str, Mapping[str, str]]  # by CUSTODY_CHECKS, each with its status and detail

    @property
    def status(self) -> str:
        failed = {name for name, check in self.checks.items() if check["status"] == "fail"}
        statuses = {check["status"] for check in self.checks.values()}
        if failed:
            return "unknown signer" if failed == {"trust"} else "does not verify"
        if statuses == {"pass"}:
            return "verified"
        return "verified in part" if "pass" in statuses else "not verified"

    @property
    def tone(self) -> Tone:
        return "good" if self.status == "verified" else "bad" if self.status == "does not verify" else "warn"


def tone_of(status: str | None) -> Tone:
    return _TONES.get(status or "", "plain")


def moment(stamp: str | None) -> str:
    with suppress(ValueError, OverflowError):
        if (parsed := datetime.fromisoformat(stamp or "")).tzinfo:
            return f"{parsed.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
    return stamp or UNKNOWN


def verdict_of(run: RunFacts) -> Verdict:
    assessment = run.assessment
    if assessment.value is None:
        return _verdict_so_far(run)
    outcome, gate = outcome_of(assessment), assessment["resource_gate"]
    headline, tone = _HEADLINES.get(outcome, "The outcome is not stated"), tone_of(outcome)
    if outcome == "complete":
        headline, tone = _reservation(assessment) or (headline, tone)
    why = assessment["outcome_reason"].text or (gate["stop_reason"].text or "").replace("_", " ") or None
    remedy = _remedy(assessment["bounded_remedy_observation"])
    return Verdict(
        outcome,
        tone,
        headline,
        why,
        promotion=promotion_of(assessment),
        beside=standing.beside_the_status(assessment),
        facts=(
            *standing.blockers_of(assessment),
            *standing.not_judged_of(assessment),
            *([Fact("Remedy", remedy)] if remedy else []),
            *standing.origin_of(assessment),
            *standing.history_of(assessment),
            *(Fact("Note", str(words)) for words in assessment["limitations"]),
        ),
    )


def _reservation(assessment: Loose) -> tuple[str, Tone] | None:
    """Why a complete run cannot simply be called within its limits."""
    statuses = {limit["status"].text for limit in assessment["playout"]["limits"]}
    is_rejected = promotion_of(assessment) == "rejected"
    if "fail" in statuses:
        return "Completed, but missed a playout limit", "bad" if is_rejected else "warn"
    if is_rejected:  # nothing else rejects a complete run
        return "Completed, but rejected by listening", "bad"
    if assessment["resource_gate"]["pass"].value is not True:
        return "Completed, but no limit could be checked", "warn"
    return ("Completed, but a playout limit could not be checked", "warn") if statuses - {"pass"} else None


def _verdict_so_far(run: RunFacts) -> Verdict:
    if run.state == "sealed":
        return Verdict("unreadable", "bad", "The assessment cannot be read", "`campaign verify` says more")
    if run.state == "cut-off":
        return Verdict("cut-off", "warn", "Cut off before its verdict", "`campaign recover` seals it")
    if breach := run.guard.get("breach"):
        return Verdict("running", "bad", "Stopping at a memory limit", breach["message"].text)
    latest = Loose(run.series.latest)
    activity = {
        "cold": "the cold request",
        "warm": f"speaking {latest['case_id']}" if latest["case_id"].text else "between two cases",
        "setup": "the setup requests",
        "load": f"under load: {latest['case_id']}",
        "probe": "the streaming probe",
        "teardown": "stopping the server",
    }.get(str(latest["phase"]), "starting the server")
    return Verdict("running", "live", "Running", activity)


def _remedy(remedy: Loose) -> str | None:
    if (proposed := remedy["possible_lower_explicit_value"]).value is not None:
        return f"try {remedy['supported_existing_http_field']} = {proposed} (a proposal: not run or proven)"
    return f"none: {remedy['reason']}" if remedy["reason"].text else None


def tiles_of(run: RunFacts) -> Iterator[Tile]:
    if run.assessment.value is None:
        warm = [case for case in run.cases if case.phase == "warm"]
        failed = sum(case.failure_kind is not None for case in warm)
        yield Tile("Cases", f"{len(warm)} of {run.arm['cases']}", f"ended, {failed} failed" if failed else "ended")
        yield Tile("Elapsed", clock(run.series.end_s), "since the baseline")
    else:
        yield Tile("Cases", cases_of(run.assessment), "succeeded")
    line = gates_of(run)[0]
    if run.state == "running" and line.worst is not None:
        yield Tile(f"{line.title} now", Loose(run.series.latest)[line.gate.figure].amount(line.gate), "latest reading")
    yield Tile(line.title, line.worst_words, f"{'lowest' if line.gate.is_floor else 'peak'}, {line.limit_words}")
    for figure in (FIGURES["playback_start_ms" if was_streamed(run.assessment) else "ttfa_ms"], FIGURES["rtf"]):
        spread = run.assessment["performance"]["warm"][figure.key]
        if (median := spread["median"].number) is not None:
            where = ", on a busy host" if run.assessment["host_contention"]["warm_busy"].value is True else ""
            yield Tile(figure.label, figure.show(median), f"median, p95 {figure.show(spread['p95'].number)}{where}")


def identity_of(run: RunFacts) -> dict[str, str]:
    """What was run, where and when: only what is known."""
    assessment = run.assessment
    host = assessment["host"] if assessment.value else run.runtime["host"]
    cores, memory = host["cores"].number, host["memory_bytes"].number
    host_words = [host[key].text for key in ("system", "machine", "processor")]
    host_words += [f"{cores} cores" if cores else None, f"{round_size(memory)} of memory" if memory else None]
    started, assessed = (
        assessment["started_at_utc"].text or run.runtime["started_at"].text,
        assessment["assessed_at_utc"].text,
    )
    hashes = assessment if assessment.value else run.arm
    identity = {
        "Run": run.run_id,
        "Started": started and moment(started),
        "Assessed": assessed and moment(assessed),
        "Host": ", ".join(filter(None, host_words)),
        "Declared by its author": assessment["declared"]["description"].text or run.arm["description"].text,
        "Configuration SHA-256": hashes["resolved_tts_configuration_sha256"].text,
        "Corpus SHA-256": hashes["corpus_sha256"].text,
    }
    return {label: words for label, words in identity.items() if words}
