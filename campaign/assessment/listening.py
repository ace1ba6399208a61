"""What listeners left unfinished or took back, and what that means for promotion."""

from collections.abc import Iterator, Sequence

from campaign.assessment.quality_model import IndependentQuality, ListeningState
from campaign.evidence.records import Evidence
from campaign.evidence.steps import DefectReport, Listening


def judge_listening(evidence: Evidence) -> ListeningState | None:
    """Follows each reported defect to its review or its withdrawal. None before any step of format 2."""
    steps = [step for step in evidence.steps if isinstance(step, Listening) and step.format_version >= 2]
    if not steps:
        return None
    unsigned: list[DefectReport] = []
    withdrawn: list[DefectReport] = []
    for step in steps:
        confirmed = {(review.listener, review.case_id) for review in step.reviews if review.verdict == "confirmed"}
        withdrawn += [report for report in step.withdrawn if report in unsigned]
        unsigned = [
            report
            for report in dict.fromkeys((*unsigned, *step.reported))
            if report not in step.withdrawn and (report.listener, report.case_id) not in confirmed
        ]
    return ListeningState(
        unsigned_defects=unsigned, withdrawn_defects=withdrawn, awaited=steps[-1].awaited, excused=steps[-1].excused
    )


def listening_blockers(evidence: Evidence, quality: IndependentQuality) -> Iterator[str]:
    """What keeps a run pending, whatever its flags say."""
    if not (state := quality.listening):
        return
    command = f"`campaign listen {evidence.runtime.run_id}`"
    if state.unsigned_defects:
        yield (
            f"a listener reported a defect in {_cases(state.unsigned_defects)}; "
            f"they sign it or take it back in {command}, or `--excuse NAME` signs it for them"
        )
    if state.awaited and evidence.arm.parsed().promotion.require_cleared_flags:
        yield (
            f"{len(state.awaited)} named listener(s) have yet to review the flags; "
            f"run {command}, with `--excuse NAME` for one who will not come"
        )


def listening_caveats(quality: IndependentQuality) -> Iterator[str]:
    """What a reader of the verdict should know about how the listening went."""
    if (state := quality.listening) and state.withdrawn_defects:
        yield f"a listener reported a defect in {_cases(state.withdrawn_defects)}, and took it back before signing"
    if state and state.excused:
        yield f"{len(state.excused)} listener(s) were excused, and not waited for"
    if not (quality.blind_test and (tally := quality.blind_test.tally)):
        return
    if dropped := tally.dropped:
        effect = "the same" if dropped.result_with_them == tally.result else f"a {dropped.result_with_them}"
        yield (
            f"{dropped.votes} vote(s) under {len(dropped.listeners)} name(s) were dropped from the blind test; "
            f"with them the result would be {effect}"
        )
    if tally.off_list:
        yield f"{len(tally.off_list)} listener(s) of the blind test were not among those named beforehand"
    if tally.control_defects:
        yield f"listeners heard a defect in {len(tally.control_defects)} of the control's clips"


def _cases(reports: Sequence[DefectReport]) -> str:
    first, *others = dict.fromkeys(report.case_id for report in reports)
    return first + (f" and {len(others)} more case(s)" if others else "")
