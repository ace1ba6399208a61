"""Load phases: what is sent, what is concluded, and how a stop ends them."""

import dataclasses
import itertools
import statistics

import pytest
from simulator.driver import rows_of, step
from simulator.paths import FIXTURES

from campaign.arms.load_plan import poisson_times
from campaign.assessment.load import judge_load
from campaign.assessment.model import IndependentQuality
from campaign.evidence.bundle import open_bundle
from campaign.evidence.cpu import CpuUse
from campaign.evidence.load import LoadMemory, LoadPhase, LoadRequest
from campaign.evidence.reader import read_evidence

BRIEF = {"duration_s": 1.5, "warmup_s": 0.3}
BUSY, QUIET = (CpuUse(wall_s=10, cores=2, server_s=4, others_s=others_s) for others_s in (16, 0))


def test_each_kind_of_phase_runs_after_the_cases_in_the_same_assessment(sim):
    sim.script("every", step("in_turn", seconds=0.1), step("stream", form="wav"))
    load = BRIEF | {"concurrency": [3, 1], "arrivals_per_s": [8], "seed": 7, "soak_s": 3}
    result = sim.run(load=load, playout={"max_p95_audible_ttfa_ms": 100_000})
    phases = {phase["name"]: phase for phase in result.json["load"]["phases"]}
    rows = [row for row in rows_of(sim.latest / "load.jsonl") if row["event"] == "request"]
    arrivals = sorted((row for row in rows if row["phase"] == "poisson-8"), key=lambda row: row["due_s"])
    planned = itertools.takewhile(lambda at_s: at_s < 1.8, poisson_times(7, "poisson-8", 8))

    assert (result.code, list(phases)) == (0, ["closed-loop-1", "closed-loop-3", "poisson-8", "soak"])
    assert (len(sim.requests), result.json["performance"]["warm"]["ttfa_ms"]["n"]) == (4 + len(rows) + 2 * 4, 3)
    assert [row["due_s"] + 0.3 for row in arrivals] == pytest.approx(list(planned))
    assert all(row["ttfa_ms"] >= 100 + row["late_ms"] for row in arrivals)
    assert 0 < phases["closed-loop-3"]["rtfx"] <= 0.75 * 18 / 1.5  # it serves ten a second, and three may be waiting
    assert [phase["within_limits"] for phase in phases.values()] == [
        None if phase["host_busy"] else True for phase in phases.values()
    ]
    assert phases["soak"]["memory_slope"]["first_bytes"] > 0
    assert {row["case_id"] for row in rows_of(sim.latest / "resource-trace.jsonl") if row["phase"] == "load"} >= {
        "soak"
    }
    assert (len(list((sim.latest / "audio").iterdir())), sim.cli("verify", "latest").code) == (8 + 3 * 4, 0)


def test_a_closed_loop_holds_its_concurrency(sim):
    sim.script("every", step("wait_for", name="all-open"))
    for moment in ("cold", 1):
        sim.script(moment)
    sim.script(5, step("mark", name="all-open"), step("sleep", seconds=1))
    result = sim.run(
        cases=1, request={"protocol": "openai-ws"}, load={"concurrency": [4], "duration_s": 1, "warmup_s": 0}
    )
    assert (result.code, result.json["load"]["phases"][0]["failures"]) == (0, {})


@pytest.mark.parametrize(
    ("steps", "code", "kind"),
    [([step("host", free_percentage=5), step("hang")], 3, "aborted"), ([step("exit", code=1)], 4, "transport_error")],
    ids=["a breach", "its death"],
)
def test_a_stop_under_load_rejects_the_configuration(sim, steps, code, kind):
    sim.script(4, *steps)
    result = sim.run(cases=1, load={"concurrency": [2, 4], "duration_s": 200, "warmup_s": 0})
    (phase,), load = result.json["load"]["phases"], result.json["load"]

    assert (result.code, result.json["promotion"]["status"], load["phases_not_run"]) == (code, "rejected", 1)
    assert (phase["finished"], phase["rtfx"], list(phase["failures"])) == (False, None, [kind])
    assert code == 4 or result.json["outcome_reason"].endswith("under load, in closed-loop-2")


def test_arrivals_are_poisson_and_follow_the_seed_alone():
    times = list(itertools.islice(poisson_times(0, "poisson-4", 4), 5000))
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert (statistics.mean(gaps), statistics.stdev(gaps)) == pytest.approx((0.25, 0.25), rel=0.05)
    assert times[0] == next(poisson_times(0, "poisson-4", 4)) != next(poisson_times(1, "poisson-4", 4))


def phase_rows(concurrency, ttfa_ms=50, failure=None, late_ms=0, lag_ms=1, cpu=10, kind="closed_loop", use=None):
    name = f"closed-loop-{concurrency}"
    request = {"phase": name, "case_id": "a", "late_ms": late_ms, "audio_in_window_s": 5}
    return [
        LoadRequest(**request, due_s=-1, failure=None, audible_ttfa_ms=9999),
        LoadRequest(**request, due_s=1, failure=None, audible_ttfa_ms=ttfa_ms),
        LoadRequest(**request, due_s=2, failure=failure and {"kind": failure, "message": ""}, audible_ttfa_ms=1),
        *(LoadMemory(phase=name, at_s=at_s, server_memory_bytes=1000 + 2 * at_s) for at_s in range(3)),
        LoadPhase(
            phase=name,
            kind=kind,
            concurrency=concurrency,
            arrivals_per_s=None,
            measured_s=10,
            finished=True,
            client_lag_p95_ms=lag_ms,
            client_cpu_percent=cpu,
            cpu=use,
        ),
    ]


def judged(*phases, limits=True, listeners=None, rules=3):
    with open_bundle(FIXTURES / "format-1" / "complete") as bundle:
        evidence = read_evidence(bundle, {})
    evidence.arm.configuration["load"] = {"concurrency": [1, 2, 4]}
    evidence.arm.configuration["playout"] = {"max_p95_audible_ttfa_ms": 100} if limits else {}
    evidence.arm.configuration["service"] = {"listeners": listeners} if listeners else {}
    evidence = dataclasses.replace(evidence, load=[row for rows in phases for row in rows])
    return judge_load(evidence, IndependentQuality(qualification_status="not_evaluated"), rules=rules)


def test_a_phase_counts_the_warm_ups_audio_and_not_its_latency():
    (phase,) = judged(phase_rows(1)).phases
    assert (phase.requests, phase.rtfx, phase.figures["audible_ttfa_ms"].max) == (2, 1.5, 50)
    assert (phase.memory_slope.bytes_per_hour, phase.client_bottleneck) == (7200, None)


@pytest.mark.parametrize(
    "fault", [{"ttfa_ms": 101}, {"failure": "http_error"}, {"ttfa_ms": None}, {"failure": "not_run"}]
)
def test_the_highest_load_is_the_last_before_one_that_did_not_hold(fault):
    assert judged(phase_rows(1), phase_rows(2, **fault), phase_rows(4)).highest_concurrency_within_limits == 1


def test_a_client_that_starves_from_the_warm_up_on_is_counted():
    timeout = {"kind": "timeout", "message": ""}
    starved = LoadRequest(phase="closed-loop-2", case_id="a", due_s=-1, ended_s=119, late_ms=0, failure=timeout)
    results = judged(phase_rows(1), [starved], phase_rows(2))
    assert results.summary.startswith(
        "the playout limits held up to 1 at once; 1 of 3 requests failed in closed-loop-2"
    )


@pytest.mark.parametrize(
    ("fault", "words"), [({"failure": "http_error"}, "1 of 2 requests failed"), ({"ttfa_ms": 200}, "through the soak")]
)
def test_a_soak_that_did_not_hold_is_in_the_summary(fault, words):
    assert words in judged(phase_rows(1), phase_rows(2, kind="soak", **fault)).summary


@pytest.mark.parametrize(("ttfa_ms", "is_named"), [(5000, False), (250, True)])
def test_lateness_is_a_bottleneck_only_where_it_shows_in_the_figures(ttfa_ms, is_named):
    slow = LoadRequest(phase="closed-loop-1", case_id="a", due_s=1, late_ms=0, failure=None, ttfa_ms=ttfa_ms)
    assert bool(judged([slow], phase_rows(1, lag_ms=30)).phases[0].client_bottleneck) == is_named


def test_with_no_limits_no_load_is_within_them():
    results = judged(phase_rows(1), limits=False)
    assert (results.highest_concurrency_within_limits, "no [playout] limits" in results.summary) == (None, True)


@pytest.mark.parametrize("strain", [{"lag_ms": 30}, {"late_ms": 30}, {"cpu": 95}, {"failure": "not_run"}])
def test_a_strained_client_is_named(strain):
    assert judged(phase_rows(1), phase_rows(2, **strain)).summary.endswith("the bottleneck in closed-loop-2")


@pytest.mark.parametrize(
    ("fault", "on_a_quiet_host", "on_a_busy_one"),
    [
        ({}, True, None),
        ({"ttfa_ms": 101}, False, None),
        ({"failure": "timeout"}, False, None),
        ({"failure": "http_error"}, False, False),
    ],
)
def test_a_busy_hosts_timings_neither_pass_nor_miss(fault, on_a_quiet_host, on_a_busy_one):
    results = judged(phase_rows(1, use=QUIET, **fault), phase_rows(2, use=BUSY, **fault))
    quiet, busy = results.phases
    (limit,) = busy.playout.limits

    assert (quiet.host_busy, quiet.within_limits) == (False, on_a_quiet_host)
    assert (busy.host_busy, busy.within_limits) == (True, on_a_busy_one)
    assert (limit.status, "other programs took 1.6 of 2 cores" in limit.message) == ("not_evaluated", True)
    assert "the host was busy in closed-loop-2," in results.summary
    assert results.highest_concurrency_within_limits == (1 if on_a_quiet_host else None)


def test_earlier_rules_know_nothing_of_a_busy_host():
    (phase,) = judged(phase_rows(1, use=BUSY, ttfa_ms=101), rules=2).phases
    assert (phase.host_busy, phase.within_limits) == (None, False)
