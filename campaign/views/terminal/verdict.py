"""An assessment on a terminal."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

from campaign.evidence import records
from campaign.views.model import playout_words, speech_words, standing
from campaign.views.model.listener_names import with_names
from campaign.views.model.loose import Loose
from campaign.views.model.phrases import Fact, Table
from campaign.views.model.report_facts import featured_in
from campaign.views.terminal.output import Screen
from campaign.views.terminal.timeline_cells import lanes, show_cells
from monitors.gates import FREE, GATES, STALL, SWAP
from monitors.sizes import round_size

__all__ = ["Loose", "cases_of", "outcome_of", "promotion_of", "show_facts", "show_flag", "show_replay", "show_verdict"]

_MOST_FAILURES = _MOST_FLAGS = 8
_LOG_LINES = 15
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")


def outcome_of(assessment: Loose) -> str:
    """The hand-written kind has no `outcome`, and says it in its schema."""
    by_schema = "incomplete-resource" if "incomplete-resource" in str(assessment["schema"]) else "unknown"
    return assessment["outcome"].text or by_schema


def promotion_of(assessment: Loose) -> str:
    promotion = assessment["promotion"]
    return promotion["status"].text or ("rejected" if promotion["rejected_configuration"].text else "unknown")


def cases_of(assessment: Loose) -> str:
    return f"{assessment['tts']['successful_warm_cases']} of {assessment['tts']['expected_warm_cases']}"


def show_verdict(screen: Screen, document: dict[str, Any], path: Path) -> None:
    assessment = Loose(document)
    gate = assessment["resource_gate"]
    screen.field("Arm", assessment["arm"])
    show_facts(screen, standing.origin_of(assessment))
    screen.field("Outcome", assessment["outcome_reason"].text or "", status=outcome_of(assessment))
    _show_stop(screen, gate)
    screen.field("Cases", f"{cases_of(assessment)} succeeded")
    _show_failures(screen, list(assessment["tts"]["failed_warm_cases"]))
    screen.line()
    _show_gates(screen, gate)
    _show_part(screen, playout_words.speed_of(assessment), playout_words.playback_of(assessment))
    _show_chunks(screen, assessment, path)
    _show_part(screen, None, playout_words.server_of(assessment))
    _show_part(screen, playout_words.load_table(assessment), playout_words.load_of(assessment))
    _show_speech(screen, with_names(assessment, path))
    screen.line()
    screen.field("Promotion", standing.beside_the_status(assessment), status=promotion_of(assessment))
    show_facts(screen, standing.blockers_of(assessment))
    show_facts(screen, standing.not_judged_of(assessment))
    remedy = assessment["bounded_remedy_observation"]
    if (proposed := remedy["possible_lower_explicit_value"]).value is not None:
        setting = f"{remedy['supported_existing_http_field']} = {json.dumps(proposed.value)}"
        screen.field("Remedy", f"try {setting} (a proposal: not run or proven)")
    elif remedy["reason"].text:
        screen.field("Remedy", f"none: {remedy['reason']}")
    show_facts(screen, standing.history_of(assessment))
    for note in assessment["limitations"]:
        screen.field("Note", note)
    if path.is_dir() and outcome_of(assessment) == "incomplete-server":
        _show_log_end(screen, path / records.SERVER_LOG)
    screen.field("Assessment", path / records.ASSESSMENT if path.is_dir() else path, wrap=False)


def show_replay(screen: Screen, document: dict[str, Any]) -> None:
    gate = Loose(document)
    if breach := gate["breach"]["message"].text:
        screen.field("Gates", f"{breach}, at {gate['breach']['at']}", status="fail")
    else:
        screen.field("Gates", "no breach", status="pass" if gate["pass"].value else "not_evaluated")
    _show_stop(screen, gate)
    screen.field("Worst at", gate["extremum_at"])
    screen.line()
    _show_gates(screen, gate)


def _show_stop(screen: Screen, gate: Loose) -> None:
    if reason := gate["stop_reason"].text:
        reaction = gate["breach"]["reaction_ms"].number if gate["server_exit_code"].number is not None else None
        screen.field("Stop", reason + ("" if reaction is None else f"; SIGKILL went out in {reaction:.1f} ms"))


def _show_failures(screen: Screen, failed: list[Loose]) -> None:
    unsent = [case for case in failed if case["failure"]["kind"].text == "not_run"]
    sent = [case for case in failed if case["failure"]["kind"].text != "not_run"]
    for case in sent[:_MOST_FAILURES]:
        kind = case["failure"]["kind"]
        detail = "" if kind.text == "aborted" else f": {case['failure']['message']}"
        screen.field("", f"{case['case_id']} ({case['request_id']}) {kind}{detail}")
    if len(sent) > _MOST_FAILURES:
        screen.field("", f"{len(sent) - _MOST_FAILURES} more failed; the assessment lists them all")
    if unsent:
        screen.field("", f"{len(unsent)} not_run, from {unsent[0]['case_id']} on")


def _show_gates(screen: Screen, gate: Loose) -> None:
    results = [(GATES[name], result) for result in gate["gates"] if (name := str(result["name"])) in GATES]
    if gate["thrashing"]["status"].text == "fail":
        results.append((STALL, gate["thrashing"]))
    rows = [[kind.label, r["observed"].amount(kind), r["limit"].amount(kind), r["status"]] for kind, r in results]
    screen.table(
        ("Gate", "worst", "limit", "status"),
        rows
        or [
            [
                SWAP.label,
                gate["max_observed_host_swap_growth_bytes"].amount(SWAP),
                gate["swap_growth_limit_bytes"].amount(SWAP),
                "-",
            ],
            [FREE.label, gate["minimum_observed_free_percentage"].amount(FREE), "-", "-"],
        ],
    )
    for kind, result in results:
        if result["reason"].text:
            screen.line(f"  {kind.label}: {result['reason']}", style="dim")
    baseline, rise = gate["baseline_swap_used_bytes"].number, gate["max_observed_host_swap_rise_bytes"].number
    if baseline is not None and rise is not None and (baseline or rise):
        screen.line(f"  swap began at {round_size(baseline)}; its largest rise was {round_size(rise)}", style="dim")


def show_facts(screen: Screen, facts: Iterable[Fact]) -> None:
    """Several under one label make a list."""
    for label, group in groupby(facts, lambda fact: fact.label):
        alike = list(group)
        for place, fact in enumerate(alike):
            screen.field("" if place else label, fact.words, status=fact.status, mark="- " * (len(alike) > 1))


def _show_part(screen: Screen, table: Table | None, facts: Iterable[Fact]) -> None:
    facts = list(facts)
    if table or facts:
        screen.line()
    if table:
        screen.table(table.header, table.rows, spare=table.gloss)
    if table and facts:
        screen.line()
    show_facts(screen, facts)


def _show_chunks(screen: Screen, assessment: Loose, path: Path) -> None:
    """The worst of the cases that came in pieces."""
    if not playout_words.was_streamed(assessment):
        return
    for case_id, why, timeline in featured_in(path)[:1]:
        screen.line()
        screen.field("Chunks", f"{case_id}, {why}: {timeline.words}")
        show_cells(screen, lanes, timeline)
        screen.field("", "x is a stall; `campaign show RUN --case ID` draws any case")


def _show_speech(screen: Screen, assessment: Loose) -> None:
    _show_part(screen, speech_words.error_table(assessment), speech_words.speech_of(assessment))
    flags = speech_words.flags_of(assessment)
    for flag in flags[:_MOST_FLAGS]:
        show_flag(screen, flag)
    if any(flag.diff for flag in flags[:_MOST_FLAGS]):
        screen.line(f"{'':<11}In normalised words: {speech_words.DIFF_LEGEND}", style="dim")
    if len(flags) > _MOST_FLAGS:
        screen.field("", f"and {len(flags) - _MOST_FLAGS} more; `campaign report` has them all")
    show_facts(screen, speech_words.listening_of(assessment))


def show_flag(screen: Screen, flag: speech_words.Flag, *, label: str = "") -> None:
    screen.field(label, f"{flag.case_id} ({flag.status}): {'; '.join(flag.reasons)}", mark="- ")
    for words in filter(None, (flag.marked_diff, *flag.reviews)):
        screen.field("", words, mark="  ")


def _show_log_end(screen: Screen, path: Path) -> None:
    with suppress(OSError):
        if path.is_symlink() or not path.is_file():  # a stranger's folder could point anywhere
            return
        with path.open("rb") as log:
            log.seek(max(0, path.stat().st_size - 8192))
            lines = _COLOUR_CODE.sub("", log.read().decode(errors="replace")).expandtabs().splitlines()
        screen.field("Log", f"the end of {path.name}:" if lines else f"{path.name} is empty")
        for line in lines[-_LOG_LINES:]:
            screen.line(f"  | {line[:300]}")
