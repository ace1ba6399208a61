"""An assessment on a terminal."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from campaign.evidence import records
from campaign.evidence.bundle import LiveFolder
from campaign.evidence.listeners import Roster, read_roster
from campaign.evidence.reader import server_log_end
from campaign.evidence.runs import is_zip
from campaign.support.errors import CampaignError
from campaign.views.model import performance, speech, trials, verdict
from campaign.views.model.assessment import AssessmentView, FailedCaseView, ResourceGateView, view_of
from campaign.views.model.capacity import CapacityView
from campaign.views.model.cases import CaseList
from campaign.views.model.gates import signed_gates
from campaign.views.model.run import files_at
from campaign.views.model.superseded import as_it_stands
from campaign.views.terminal.capacity import show_capacity
from campaign.views.terminal.output import LABEL_CELLS, Screen
from campaign.views.terminal.timeline_chart import lanes, show_timeline
from campaign.views.text import Fact, TextTable, amount, or_unknown
from monitors.sizes import round_size

_MOST_FAILURES = _MOST_FLAGS = 8
_LOG_LINES, _LONGEST_LOG_LINE = 15, 300


def show_verdict(screen: Screen, document: dict[str, Any], path: Path) -> None:
    """Prints the assessment of the run at `path`, with the status that stands on this machine."""
    assessment = as_it_stands(view_of(document), path)
    if assessment.capacity:
        _show_sizing(screen, assessment, assessment.capacity)
    else:
        _show_run(screen, assessment, path)
    if path.is_dir() and assessment.outcome == "incomplete-server":
        _show_log_end(screen, path)
    screen.field("Assessment", path / records.ASSESSMENT if path.is_dir() else path, wrap=False)


def _show_sizing(screen: Screen, assessment: AssessmentView, capacity: CapacityView) -> None:
    screen.field("Capacity", capacity.summary)
    if why := verdict.why_unsized(assessment):
        screen.field("Cut short", why)
    screen.facts(Fact("Next", blocker) for blocker in assessment.promotion.blockers)
    screen.facts(Fact("Not judged", entry) for entry in assessment.promotion.not_judged)
    _show_origin(screen, assessment)
    show_capacity(screen, capacity)


def _show_run(screen: Screen, assessment: AssessmentView, path: Path) -> None:
    """The verdict, and then the measurements, less whatever the verdict has said."""
    reason = "" if assessment.is_overturned else verdict.main_reason(assessment)
    facts = list(verdict.promotion_facts(assessment))
    screen.field("Promotion", reason, status=assessment.promotion.status)
    screen.field("Outcome", assessment.outcome_reason or "", status=assessment.outcome)
    screen.facts(facts)
    said = " ".join((reason, *(fact.words for fact in facts)))

    def unsaid(found: Iterable[Fact]) -> list[Fact]:
        return [fact for fact in found if (fact.words.partition(": ")[2] or fact.words).split("; ")[0] not in said]

    _show_origin(screen, assessment)
    _show_stop(screen, assessment.resource_gate)
    screen.field("Cases", f"{assessment.cases_succeeded} succeeded")
    _show_failures(screen, assessment.tts.failed_warm_cases)
    screen.line()
    _show_gates(screen, assessment.resource_gate, said)
    _show_section(screen, performance.speed_table(assessment), unsaid(performance.playback_facts(assessment)))
    if performance.was_streamed(assessment):
        _show_worst_stream(screen, path)
    _show_section(screen, None, performance.compatibility_facts(assessment))
    _show_section(screen, None, unsaid(trials.trial_facts(assessment)))
    _show_section(screen, performance.load_table(assessment), performance.load_facts(assessment))
    _show_speech(screen, assessment.independent_quality, roster_for(assessment, path))
    screen.line()
    screen.facts(verdict.closing_facts(assessment))


def _show_origin(screen: Screen, assessment: AssessmentView) -> None:
    screen.line()
    screen.field("Arm", or_unknown(assessment.arm))
    screen.facts(verdict.origin_facts(assessment))


def show_replay(screen: Screen, document: dict[str, Any]) -> None:
    """Prints the `resource_gate` section that a replayed trace gave."""
    section = ResourceGateView.model_validate(document)
    if section.breach.message:
        screen.field("Gates", f"{section.breach.message}, at {section.breach.at}", status="fail")
    else:
        screen.field("Gates", "no breach", status="pass" if section.passed else "not_evaluated")
    _show_stop(screen, section)
    screen.field("Worst at", section.extremum_at)
    screen.line()
    _show_gates(screen, section)


def roster_for(assessment: AssessmentView, path: Path) -> Roster | None:
    """The names behind the assessment's pseudonyms, and the listeners' notes, where the run at `path` has them."""
    has_pseudonyms = (assessment.rules_version or 0) >= 3
    if has_pseudonyms and assessment.independent_quality.was_listened_to and (path.is_dir() or is_zip(path)):
        with suppress(CampaignError):  # `verify` says what is wrong; the pseudonyms still tell the listeners apart
            return read_roster(path)
    return None


def show_flag(screen: Screen, flag: speech.Flag, *, label: str = "") -> None:
    screen.field(label, f"{flag.case_id} ({flag.status}): {'; '.join(flag.reasons)}", mark="- ")
    for words in filter(None, (flag.marked_diff, *flag.reviews)):
        screen.field("", words, mark="  ")


def _show_stop(screen: Screen, section: ResourceGateView) -> None:
    if not section.stop_reason:
        return
    reaction_ms = section.breach.reaction_ms
    if reaction_ms is None or section.server_exit_code is None:
        screen.field("Stop", section.stop_reason)
    else:
        screen.field("Stop", f"{section.stop_reason}; SIGKILL went out in {reaction_ms:.1f} ms")


def _show_failures(screen: Screen, failed: list[FailedCaseView]) -> None:
    unsent = [case for case in failed if case.failure.kind == "not_run"]
    sent = [case for case in failed if case.failure.kind != "not_run"]
    for case in sent[:_MOST_FAILURES]:
        detail = "" if case.failure.kind == "aborted" else f": {or_unknown(case.failure.message)}"
        screen.field("", f"{case.case_id} ({case.request_id}) {case.failure.kind}{detail}")
    if len(sent) > _MOST_FAILURES:
        screen.field("", f"{len(sent) - _MOST_FAILURES} more failed; the assessment lists them all")
    if unsent:
        screen.field("", f"{len(unsent)} not_run, from {unsent[0].case_id} on")


def _show_gates(screen: Screen, section: ResourceGateView, said: str = "") -> None:
    lines = signed_gates(section)
    rows = [
        (line.gate.label, amount(line.worst, line.gate), amount(line.limit, line.gate), line.status) for line in lines
    ]
    screen.table(("Gate", "worst", "limit", "status"), rows)
    for line in lines:
        if line.reason and line.reason not in said:
            screen.line(f"  {line.gate.label}: {line.reason}", style="dim")
    baseline, rise = section.baseline_swap_used_bytes, section.max_observed_host_swap_rise_bytes
    if baseline is not None and rise is not None and (baseline or rise):
        screen.line(f"  swap began at {round_size(baseline)}; its largest rise was {round_size(rise)}", style="dim")


def _show_section(screen: Screen, table: TextTable | None, facts: Iterable[Fact]) -> None:
    """A table and then facts, each after a blank line. Either may be missing."""
    if table:
        screen.line()
        screen.table(table.header, table.rows, spare=table.gloss)
    if facts := list(facts):
        screen.line()
        screen.facts(facts)


def _show_worst_stream(screen: Screen, path: Path) -> None:
    cases = CaseList(LiveFolder(path) if path.is_dir() else files_at(path))
    cases.catch_up()
    for case_id, why, timeline in cases.featured()[:1]:
        screen.line()
        screen.field("Chunks", f"{case_id}, {why}: {timeline.words}")
        show_timeline(screen, lanes, timeline)
        screen.field("", "x is a stall; `campaign show RUN --case ID` draws any case")


def _show_speech(screen: Screen, quality: speech.QualityView, roster: Roster | None) -> None:
    _show_section(screen, speech.error_table(quality), speech.speech_facts(quality))
    flags = speech.flags_of(quality, roster)
    for flag in flags[:_MOST_FLAGS]:
        show_flag(screen, flag)
    if any(flag.diff for flag in flags[:_MOST_FLAGS]):
        screen.line(f"{'':<{LABEL_CELLS}}In normalised words: {speech.DIFF_LEGEND}", style="dim")
    if len(flags) > _MOST_FLAGS:
        screen.field("", f"and {len(flags) - _MOST_FLAGS} more; `campaign report` has them all")
    screen.facts(speech.listening_facts(quality, roster))


def _show_log_end(screen: Screen, folder: Path) -> None:
    text = server_log_end(LiveFolder(folder))
    if text is None:
        return
    screen.field("Log", f"the end of {records.SERVER_LOG}:" if text else f"{records.SERVER_LOG} is empty")
    for line in text.splitlines()[-_LOG_LINES:]:
        screen.line(f"  | {line[:_LONGEST_LOG_LINE]}")
