"""The `trials` section: whether the server is fit to be a service. Each trial's own rule is a module here.

Whatever its rule says, a trial fails if a request that had to succeed did not, or if the server died in it.
"""

from collections.abc import Callable, Iterator, Mapping

from campaign.assessment.blame import MemoryKill
from campaign.assessment.model import Trial
from campaign.assessment.outcome import DEATHS
from campaign.assessment.requirements import RUN_AGAIN
from campaign.assessment.trials import fields, idle, interrupt, long_text, memory_growth, overlap, real_time, slowdown
from campaign.assessment.trials.tried import Tried, failed, is_fault, too_slow, undecided
from campaign.evidence.records import Stop
from campaign.evidence.trials import Role, TrialEnd, TrialRequest

RULES: dict[str, Callable[[Tried], Trial]] = {
    "real_time": real_time.judge,
    "slowdown": slowdown.judge,
    "memory_growth": memory_growth.judge,
    "fields": fields.judge,
    "overlap": overlap.judge,
    "interrupt": interrupt.judge,
    "long_text": long_text.judge,
    "idle": idle.judge,
}
NEVER_BEGAN = "the run ended, or the server gave way, before this trial"

_REQUESTS: dict[Role, str] = {
    "repeated": "a text that came a second time",
    "same_text": "a text that came again and again",
    "overlapping": "a request that overlapped others",
    "after_drop": "the request after a dropped one",
    "long": "the long text",
    "after_idle": "the request after the wait",
}


def judge_trials(tried: Tried, stops: list[Stop], kill: MemoryKill | None) -> dict[str, Trial]:
    """Every trial by its name, in the order in which they run."""
    ends = {end.trial: end for end in tried.of_kind(TrialEnd)}
    return {name: _judge(tried, ends[name], stops, kill) if name in ends else undecided(NEVER_BEGAN) for name in RULES}


def _judge(tried: Tried, end: TrialEnd, stops: list[Stop], kill: MemoryKill | None) -> Trial:
    stop = next((stop for stop in stops if stop.cause == end.stop), None)
    fault = next((row for row in tried.of_kind(TrialRequest) if row.trial == end.trial and is_fault(row)), None)
    if kill and (stop or fault):
        return undecided(f"{kill.message}; that decides nothing about the server, so free the memory and {RUN_AGAIN}")
    if stop and stop.cause in DEATHS:
        return failed(f"{stop.message} during this trial")
    if end.stop:
        return undecided("the run was stopped during this trial")
    if fault and fault.failure:
        message = f"{_REQUESTS.get(fault.role, 'a new text, sent alone,')} failed: {fault.failure.message}"
        return too_slow(message, [fault]) if fault.failure.kind == "timeout" else failed(message)
    return RULES[end.trial](tried)


def died_in_a_trial(tried: Tried) -> bool:
    """Whether the first stop was the server's death during a trial. That fails the trial, and not the run."""
    return any(end.stop in DEATHS for end in tried.of_kind(TrialEnd))


def trial_failures(trials: Mapping[str, Trial]) -> Iterator[str]:
    """The reasons to reject."""
    return (f"the {name} trial failed: {trial.message}" for name, trial in trials.items() if trial.status == "fail")


def undecided_trials(trials: Mapping[str, Trial]) -> Iterator[str]:
    """What keeps a complete run pending."""
    open_trials = {name: trial.message for name, trial in trials.items() if trial.status == "not_run"}
    yield from (f"the {name} trial is undecided: {why}" for name, why in open_trials.items() if why != NEVER_BEGAN)
    if unbegun := [name for name, why in open_trials.items() if why == NEVER_BEGAN]:
        which = "the trials" if len(unbegun) == len(trials) else f"some trials ({', '.join(unbegun)})"
        yield f"{which} were not run; {RUN_AGAIN}"


def unjudged_trials(trials: Mapping[str, Trial]) -> Iterator[tuple[str, str]]:
    """The topics of `not_judged`, each with why: every trial that gave no answer, or `service` if none began."""
    if trials and all(trial.message == NEVER_BEGAN for trial in trials.values()):
        yield "service", "the trials were not run"
    else:
        yield from ((name, trial.message) for name, trial in trials.items() if trial.status not in ("pass", "fail"))
