"""A busy moment in a long load phase spoils its own requests, and no others."""

from dataclasses import replace

import pytest
from simulator.driver import rows_of, step
from simulator.paths import FIXTURES

from campaign.assessment.load import judge_load
from campaign.assessment.model import IndependentQuality
from campaign.evidence.bundle import open_bundle
from campaign.evidence.cpu import CpuUse
from campaign.evidence.load import LoadPhase, LoadRequest, LoadStretch
from campaign.evidence.reader import read_evidence
from campaign.speech.failure import Failure

LENGTH_S, HOG = 1000, range(100, 120)
FINE = {"failure": None, "longest_stall_ms": 0, "audible_ttfa_ms": 50}
STALLED, LATE = {"longest_stall_ms": 900}, {"audible_ttfa_ms": 900}
TIMED_OUT, REFUSED = ({"failure": Failure(kind=kind, message="")} for kind in ("timeout", "http_error"))


def cpu(wall_s, others_s):
    return CpuUse(wall_s=wall_s, cores=2, server_s=wall_s / 10, others_s=others_s)


def soak(harm, seconds):
    """One request a second. Those that end in one of `seconds` come to this harm."""
    for second in range(LENGTH_S):
        facts = FINE | {"due_s": second, "ended_s": second + 0.9} | (harm if second in seconds else {})
        yield LoadRequest(phase="soak", case_id="a", late_ms=0, **facts)
        if second % 2:
            yield LoadStretch(phase="soak", until_s=second + 1, cpu=cpu(2, 3.6 * (second in HOG)))
    unknown = dict.fromkeys(("concurrency", "arrivals_per_s", "client_lag_p95_ms", "client_cpu_percent"))
    whole = cpu(LENGTH_S, 1.8 * len(HOG))
    yield LoadPhase(phase="soak", kind="soak", measured_s=LENGTH_S, finished=True, cpu=whole, **unknown)


def judged(harm, seconds):
    with open_bundle(FIXTURES / "format-1" / "complete") as bundle:
        evidence = replace(read_evidence(bundle, {}), load=list(soak(harm, seconds)))
    limits = {"max_stall_ms": 100, "max_p95_audible_ttfa_ms": 100}
    evidence.arm.configuration.update(load={"soak_s": LENGTH_S}, playout=limits)
    (phase,) = judge_load(evidence, IndependentQuality(qualification_status="not_evaluated"), rules=3).phases
    assert phase.host_busy is False
    return phase


@pytest.mark.parametrize(
    ("harm", "seconds", "within_limits"),
    [
        ({}, [], True),
        (STALLED, HOG, None),
        (STALLED | {"due_s": 119}, [125], None),
        (STALLED, [99], False),
        (STALLED | {"client_delay_ms": 850}, [99], None),
        (STALLED | {"client_delay_ms": 50}, [99], False),
        (STALLED, [*HOG, 120], False),
        (LATE, range(100, 170), None),
        (LATE, range(100, 171), False),
        (TIMED_OUT, HOG, None),
        (TIMED_OUT, [*HOG, 500], False),
        (REFUSED, HOG, False),
    ],
)
def test_a_miss_must_stand_without_the_busy_moment(harm, seconds, within_limits):
    assert judged(harm, seconds).within_limits is within_limits


def test_the_figure_is_kept_and_the_cause_is_named():
    (limit,) = (limit for limit in judged(STALLED, HOG).playout.limits if limit.status != "pass")
    assert (limit.name, limit.status, limit.observed) == ("max_stall_ms", "not_evaluated", 900)
    assert "for 20 s of this phase; at the last, other programs took 1.8 of 2 cores" in limit.message


def test_a_real_soak_records_a_moment_that_is_over_by_its_end(sim):
    sim.script(2, step("host", other_cores=1.8), step("sleep", seconds=4), step("host", other_cores=0))
    found = sim.run(cases=1, playout={"max_p95_audible_ttfa_ms": 3900}, load={"soak_s": 1, "warmup_s": 0}).json
    (phase,), rows = found["load"]["phases"], rows_of(sim.latest / "load.jsonl")
    assert (phase["host_busy"], phase["within_limits"]) == (False, None)
    assert "the host was busy (for" in phase["playout"]["limits"][0]["message"]
    assert sum(row["cpu"]["wall_s"] for row in rows if row["event"] == "stretch") > 4
    assert sim.cli("verify", "latest").code == 0
