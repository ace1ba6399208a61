"""The trials of the service, in a reader's terms."""

from collections.abc import Iterator

from campaign.assessment.trials import NEVER_BEGAN, RULES
from campaign.views.model.assessment import AssessmentView, TrialView
from campaign.views.text import Fact
from monitors.sizes import round_size


def trials_of(assessment: AssessmentView) -> dict[str, TrialView]:
    """Every trial by its name, in the order in which they run, or none if the run never got to them."""
    trials = assessment.trials
    if all(trial.message == NEVER_BEGAN for trial in trials.values()):
        return {}
    return {name: trials[name] for name in (*RULES, *trials) if name in trials}


def trial_facts(assessment: AssessmentView) -> Iterator[Fact]:
    """Each trial that applied and began. The others are under "Not judged"."""
    for name, trial in trials_of(assessment).items():
        if trial.status != "not_applicable" and trial.message != NEVER_BEGAN:
            yield Fact("Trials", f"{name}: {trial.message}", trial.status)
    yield from peak_facts(assessment)


def peak_facts(assessment: AssessmentView) -> Iterator[Fact]:
    """Which peak is which, where the server took more memory after the cases."""
    gate = assessment.resource_gate
    in_cases, in_all = gate.max_server_memory_before_trials_bytes, gate.max_observed_server_memory_bytes
    if in_cases and in_all and in_all > 1.05 * in_cases:
        peaks = f"{round_size(round(in_cases))} in the cases, and {round_size(round(in_all))} after them"
        yield Fact("Memory", f"the server's peak was {peaks}")
