"""The figures in a report's table of candidates."""

import pytest

from campaign.views.model.assessment import view_of
from campaign.views.model.figures import figures_of
from monitors.sizes import MIB

OVERLAP = {"trials": {"overlap": {"status": "pass", "figures": {"at_once": 2}}}}
SIZED = {"capacity": {"listeners": 8, "text_characters": 1200, "at_least": ["text_characters"]}}


def assessment(sha256="a", outcome="complete", **sections):
    return view_of({"resolved_tts_configuration_sha256": sha256, "outcome": outcome, **sections})


@pytest.mark.parametrize(
    ("own", "others", "capacity"),
    [
        ({}, [], ("-", "not measured")),
        (OVERLAP, [], ("2+ at once", "the most tried")),
        (
            OVERLAP | {"load": {"highest_concurrency_within_limits": 4}},
            [],
            ("4 at once", "the most that held under load"),
        ),
        (OVERLAP, [assessment(**SIZED)], ("8 at once", "texts of 1,200+ characters")),
        ({}, [assessment("another", **SIZED)], ("-", "not measured")),
    ],
)
def test_capacity_comes_from_the_best_evidence_on_that_very_configuration(own, others, capacity):
    assert figures_of(assessment(**own), None, others)[0][:2] == capacity


def test_a_later_peak_is_shown_and_a_stopped_run_is_not_ranked():
    gate = {"max_server_memory_before_trials_bytes": 229 * MIB, "max_observed_server_memory_bytes": 930 * MIB}
    assert figures_of(assessment(resource_gate=gate), None, [])[1] == ("229 MiB", "930 MiB at worst", True)
    stopped = figures_of(assessment(outcome="incomplete-resource", resource_gate=gate), None, [])
    assert stopped[1] == ("930 MiB", "as far as it got", False)
