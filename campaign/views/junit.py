"""A qualification as JUnit XML: each arm's verdict, cases, trials, limits and baseline as tests.

A fault is a failure. What waits or does not apply is skipped, and a verdict that waits is an error, so that a reader
of the file alone never takes it for a pass.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from campaign.assessment.model import Assessment
from campaign.comparison.qualification import Candidate, Qualification
from campaign.comparison.upgrade import Upgrade
from campaign.custody.publishing import without_secrets
from campaign.custody.verified import VerifiedRun, read_verified
from campaign.evidence.runs import require_outside_runs
from campaign.support.errors import CampaignError
from campaign.support.files import write_whole
from campaign.views.text import amount, printable
from monitors.gates import ALL_GATES

Result = Literal["pass", "failure", "error", "skipped"]

_RESULTS: dict[str, Result] = {
    **dict.fromkeys(("pass", "promotable", "cleared", "same", "better", "changed"), "pass"),
    **dict.fromkeys(("fail", "rejected", "unmet", "confirmed", "regressed"), "failure"),
}
_NAME, _START_BYTES = "campaign qualify", 500
_NOT_IN_XML = {0xFFFE: r"\ufffe", 0xFFFF: r"\uffff"}


class _Check(NamedTuple):
    """One test case."""

    group: str
    name: str
    result: Result
    message: str
    seconds: float | None = None


def clear_place_for_junit(output: Path, report: Path | None) -> None:
    """Removes earlier results, which would outlast a refusal. Refuses any other file, a run's place or the report's."""
    require_outside_runs(output)
    if report and output.resolve() == report.resolve():
        raise CampaignError(f"{output} is the report's name too; give --junit another")
    with suppress(OSError), output.open("rb") as file:
        if start := file.read(_START_BYTES):
            if f'name="{_NAME}"'.encode() not in start:
                raise CampaignError(f"{output} exists, and is not from --junit; choose another name, or remove it")
            output.unlink()


def write_junit(result: Qualification, output: Path, *, key: Path | None) -> None:
    runs = [read_verified(arm.run, signers=None, key=key) for arm in result.arms if arm.run]
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        write_whole(output, junit_xml(result.recommendation.candidates, runs, result.upgrades))
    except OSError as error:
        raise CampaignError(f"{output}: {error.strerror}; name another place with --junit") from None


def junit_xml(candidates: Sequence[Candidate], runs: Sequence[VerifiedRun], upgrades: Sequence[Upgrade]) -> bytes:
    """One test suite for each candidate."""
    by_id = {run.evidence.runtime.run_id: run for run in runs}
    suites, every_check = [], []
    for candidate in candidates:
        verdict = _RESULTS.get(candidate.standing, "error")
        checks = [_Check("verdict", "promotable", verdict, candidate.reason or "")]
        checks += (check for each in upgrades if each.run_id == candidate.run_id for check in _against_baseline(each))
        if run := by_id.get(candidate.run_id or ""):
            checks += _as_they_count(_of_a_run(without_secrets(run)), candidate.status)
        suites.append(Element("testsuite", _counts(checks), name=_text(candidate.arm)))
        suites[-1].extend([_element(candidate.arm, check) for check in checks])
        every_check += checks
    root = Element("testsuites", _counts(every_check), name=_NAME)
    root.extend(suites)
    indent(root)
    content: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return content


def _result(status: str) -> Result:
    return _RESULTS.get(status, "skipped")


def _against_baseline(upgrade: Upgrade) -> Iterator[_Check]:
    return (_Check("baseline", effect.topic, _result(effect.status), effect.words) for effect in upgrade.effects)


def _as_they_count(checks: Iterator[_Check], status: str | None) -> Iterator[_Check]:
    """A miss that did not reject the run, as one that other programs caused, decides nothing."""
    waits = status == "pending"
    return (each._replace(result="skipped") if waits and each.result == "failure" else each for each in checks)


def _of_a_run(run: VerifiedRun) -> Iterator[_Check]:
    assessment = Assessment.model_validate(run.assessment)
    yield from _limits(assessment)
    for name, trial in (assessment.trials or {}).items():
        yield _Check("trials", name, _result(trial.status), trial.message)
    yield from _cases(run, assessment)


def _limits(assessment: Assessment) -> Iterator[_Check]:
    gates = assessment.resource_gate
    for gate in filter(None, (*gates.gates, gates.thrashing)):
        observed, limit = (amount(figure, ALL_GATES[gate.name]) for figure in (gate.observed, gate.limit))
        if gate.status != "off":
            yield _Check("limits", gate.name, _result(gate.status), gate.reason or f"{observed}, against {limit}")
    for neighbour in gates.neighbours or ():
        silence = f"silent for up to {neighbour.longest_silence_s:g} s, against {neighbour.timeout_s:g} s"
        yield _Check("limits", neighbour.name, _result(neighbour.status), silence)
    for playout in assessment.playout.limits if assessment.playout else ():
        yield _Check("limits", playout.name, _result(playout.status), playout.message)
    for phase in assessment.load.phases if assessment.load else ():
        if phase.rejections:
            yield _Check("load", phase.name, "failure", "; ".join(phase.rejections))
        elif phase.within_limits:
            yield _Check("load", phase.name, "pass", "")
        else:
            yield _Check("load", phase.name, "skipped", phase.undecided or "not shown to hold, and not required to")


def _cases(run: VerifiedRun, assessment: Assessment) -> Iterator[_Check]:
    """The corpus's cases, and then the flagged clips of trials and load."""
    quality, ids = assessment.independent_quality, [case.id for case in run.evidence.corpus]
    seconds = {row.case_id: row.total_s for row in run.evidence.cases if row.phase == "warm"}
    outcomes: dict[str, tuple[Result, str]] = dict.fromkeys(ids, ("pass", ""))
    if quality.asr_status != "complete" and run.evidence.arm.parsed().promotion.max_error_percent is not None:
        outcomes = dict.fromkeys(ids, ("skipped", "it was spoken, and its words were not checked"))
    for shared in quality.run_flags or ():
        if shared.status != "cleared":
            outcomes |= dict.fromkeys(shared.case_ids, (_result(shared.status), f"{shared.status}: {shared.message}"))
    for flagged in quality.flagged_cases or ():
        if flagged.status != "cleared" and not flagged.beyond_the_need:
            why = "needs listening" if flagged.status == "open" else "a listener confirmed a defect"
            reasons = "; ".join(reason.message for reason in flagged.reasons)
            outcomes[flagged.case_id] = _result(flagged.status), f"{why}: {reasons}"
    for failed in assessment.tts.failed_warm_cases:
        was_stopped = failed.failure.kind in ("aborted", "not_run")
        outcomes[failed.case_id] = "skipped" if was_stopped else "failure", failed.failure.message
    return (_Check("cases", name, *outcome, seconds.get(name)) for name, outcome in outcomes.items())


def _element(arm: str, check: _Check) -> Element:
    element = Element("testcase", classname=_text(f"{arm}.{check.group}"), name=_text(check.name))
    if check.seconds is not None:
        element.set("time", f"{check.seconds:.3f}")
    if check.result != "pass":
        SubElement(element, check.result, message=_text(check.message)).text = _text(check.message)
    elif check.message:
        SubElement(element, "system-out").text = _text(check.message)
    return element


def _counts(checks: Sequence[_Check]) -> dict[str, str]:
    results = Counter(check.result for check in checks)
    counts = {"tests": len(checks), "failures": results["failure"], "errors": results["error"]}
    return {name: str(count) for name, count in (counts | {"skipped": results["skipped"]}).items()}


def _text(words: str) -> str:
    """XML cannot hold control characters, even escaped, so they are spelled out."""
    return printable(words).translate(_NOT_IN_XML)
