"""`campaign compare`: its statistics and decisions purely, then the command on real runs."""

import contextlib
import dataclasses
import json
import shutil
from itertools import pairwise
from unittest import mock

import numpy as np
import pytest
from simulator.driver import Sim, step
from simulator.paths import FIXTURES

from campaign.arms.resolve import resolve_arm
from campaign.assessment.contention import judge_contention
from campaign.assessment.load import judge_load
from campaign.assessment.model import IndependentQuality
from campaign.comparison.compare import compare
from campaign.comparison.effects import upgrade_of
from campaign.comparison.intervals import from_repeats, interval_of_shares, mean, paired, percentile, pooled_rate
from campaign.comparison.regression import check_regression
from campaign.comparison.turns import against_baseline, within_the_noise
from campaign.custody.verified import read_verified
from campaign.evidence.cpu import CpuUse, ReferenceWork
from campaign.evidence.load import LoadPhase, LoadRequest, LoadStretch
from campaign.evidence.steps import Transcripts
from campaign.speech.failure import Failure
from campaign.studies.qualify import gate
from campaign.studies.qualify.baseline import CannotRepeat
from campaign.support.errors import CampaignError
from campaign.views.html.comparison_chart import trade_off
from campaign.views.model.comparison import comparison_view

RELEASED = FIXTURES / "format-1"
MIB = 2**20
CASES = 8
UNHEARD = IndependentQuality(qualification_status="not_evaluated")
UNSEEN = {"server_s": None, "others_s": 50}  # a server out of sight, on full cores


def one_run(values):
    return np.array(values, dtype=float).reshape(1, len(values), -1)


def test_pairing_finds_a_small_change_under_a_wide_spread_of_cases():
    lengths = np.random.RandomState(1).uniform(100, 3000, 60)
    interval = paired(one_run(lengths), one_run(lengths + 20), percentile(50)).difference
    assert interval == pytest.approx((20, 20))


@pytest.mark.parametrize("statistic", [percentile(50), percentile(95), mean])
def test_equal_configurations_are_seldom_told_apart(statistic):
    random, alarms = np.random.RandomState(2), 0
    for _ in range(100):
        lengths = random.uniform(100, 3000, 60)
        low, high = paired(*(one_run(lengths * random.lognormal(0, 0.1, 60)) for _ in "ab"), statistic).difference
        alarms += low > 0 or high < 0
    assert alarms <= 10


def test_an_interval_is_seeded_and_needs_enough_cases():
    before, after = (one_run(np.random.RandomState(seed).uniform(1, 9, 30)) for seed in (3, 4))
    assert paired(before, after, mean) == paired(before, after, mean)
    assert paired(before[:, :5], after[:, :5], mean) is None


def test_runs_that_disagree_widen_the_interval():
    control, drifting = np.full((2, 60, 1), 100.0), np.stack([np.full((60, 1), 90.0), np.full((60, 1), 130.0)])
    assert paired(control, drifting, mean).difference == pytest.approx((-10, 30))


def test_an_error_rate_weighs_each_case_by_its_length():
    assert pooled_rate(np.array([[1.0, 1], [0, 99]])) == 0.01


def test_the_interval_from_repeats_is_welchs():
    assert from_repeats([10, 12, 14], [20, 22, 24]).difference == pytest.approx((5.466, 14.534), abs=0.01)
    assert from_repeats([10], [20, 22]) is None


def test_the_interval_of_two_shares_is_newcombes():
    assert interval_of_shares(48, 80, 56, 70) == pytest.approx((0.0524, 0.3339), abs=1e-4)
    assert interval_of_shares(0, 29, 5, 56) == pytest.approx((-0.0381, 0.1926), abs=1e-4)


@pytest.fixture(scope="module")
def sim(tmp_path_factory):
    sim = Sim(tmp_path_factory.mktemp("compare"))
    slow, hungry = [step("sleep", seconds=0.4)], [step("host", grow_swap_mib=700), step("hang")]
    sim.script("every", step("when", body={"voice": "slow"}, steps=slow))
    sim.script(3, step("when", body={"voice": "slow"}, steps=slow), step("when", body={"voice": "big"}, steps=hungry))
    for name, code in (("quick", 0), ("slow", 0), ("big", 3)):
        assert sim.run(name=name, cases=CASES, request={"body": {"voice": name}}).code == code
    yield sim
    sim.close()


@pytest.fixture(scope="module")
def run(sim):
    """Makes a verified run with the figures asked for."""
    real = read_verified(next(sim.runs.glob("*quick*")), signers=None, key=sim.home / "signing_key")
    ids = iter(range(1000))

    def make(arm, *, start=100, mib=300, outcome="complete", stall=None, errors=None, tables=None, **runtime):
        evidence, assessment = real.evidence, json.loads(json.dumps(real.assessment))
        starts = start if isinstance(start, list) else [start] * CASES
        fixed = {
            "audible_ttfa_ms": 100,
            "rtf": 0.1,
            "pieces": 1 if stall is None else 5,
            "stall_at_ttfa_ms": stall or 0,
        }
        rows = [
            row.model_copy(update=fixed | {"playback_start_ms": ms})
            for row, ms in zip(evidence.cases[1:], starts, strict=True)
        ]
        counts = {"errors": errors, "length": 10}
        said = {"heard": "", "unit": "word", "plain": counts, "normalised": counts, "findings": [], "diff": []}
        heard = [
            said | {"case_id": row.case_id, "request_id": row.request_id, "audio_sha256": row.canonical_audio.sha256}
            for row in rows
        ]
        step = {"recorded_at": "", "campaign_version": "", "recogniser": {"model": "tiny"}, "cases": heard}
        assessment["outcome"] = outcome
        assessment["promotion"]["status"] = "rejected" if outcome.startswith("incomplete") else "pending"
        assessment["resource_gate"]["max_observed_server_memory_bytes"] = mib and mib * MIB
        configuration = evidence.arm.configuration | (tables or {})
        frozen = {"arm": arm, "resolved_tts_configuration_sha256": arm, "configuration": configuration}
        evidence = dataclasses.replace(
            evidence,
            arm=evidence.arm.model_copy(update=frozen),
            runtime=evidence.runtime.model_copy(update={"run_id": f"{arm}-{next(ids)}"} | runtime),
            cases=rows,
            steps=[] if errors is None else [Transcripts.model_validate(step)],
        )
        return real._replace(assessment=assessment, evidence=evidence)

    return make


def found(*runs):
    return {difference.figure: difference for difference in compare(runs).configurations[1].against_control}


@pytest.mark.parametrize(
    ("start", "finding"),
    [(150, "worse"), (60, "better"), (103, "no_clear_difference"), ([40, 200] * 4, "no_clear_difference")],
)
def test_a_finding_needs_a_clear_difference(run, start, finding):
    difference = found(run("a"), run("b", start=start))["playback_start_ms"]
    assert (difference.finding, difference.basis) == (finding, "across cases, one run each")


def test_memory_gets_an_interval_only_from_repeats(run):
    control = run("a")
    once = found(control, control, run("b", mib=400), run("b", mib=402))["peak_server_memory_bytes"]
    assert (once.finding, once.interval, once.difference) == ("no_interval", None, 101 * MIB)
    twice = found(control, run("b", mib=400), run("a", mib=302), run("b", mib=402))
    assert twice["peak_server_memory_bytes"].finding == "worse"
    assert twice["playback_start_ms"].basis == "across cases and runs, 2 against 2"


def test_a_buffered_arm_has_no_stalls_to_boast_of(run):
    comparison = compare([run("streamed", stall=50), run("buffered")])
    assert [row.cells[-1] for row in comparison_view(comparison).rows] == ["50 ms", "buffered"]
    assert found(run("streamed", stall=50), run("buffered"))["stall_ms_per_case"].finding == "not_comparable"
    assert found(run("a", stall=50), run("b", stall=0))["stall_ms_per_case"].finding == "better"


def test_error_rates_are_compared_where_both_were_transcribed(run):
    rates = found(run("a", errors=1), run("b", errors=3))["error_rate"]
    assert (rates.control, rates.candidate, rates.finding) == (0.1, 0.3, "worse")
    assert found(run("a", errors=1), run("b"))["error_rate"].finding == "unknown"


def test_an_incomplete_run_is_shown_and_never_ranked(run):
    comparison = compare([run("cut", start=1, mib=1, outcome="incomplete-resource"), run("a"), run("b")])
    assert comparison.control == "a"
    assert [(entry.name, bool(entry.against_control)) for entry in comparison.configurations] == [
        ("a", False),
        ("cut", False),
        ("b", True),
    ]
    assert [dot.entry.name for dot in trade_off(comparison).dots if dot.words.startswith("incomplete")] == ["cut"]
    lucky = compare([run("a"), run("b", start=900, outcome="incomplete-resource"), run("b", start=50)])
    assert lucky.configurations[1].figures["playback_start_ms"] == 50
    assert "b completed 1 of 2 runs" in lucky.warnings[0]


def test_runs_of_one_hash_are_repeats_unless_nothing_else_is_there_or_the_host_differs(run):
    def rows(*runs, **options):
        return [(entry.name, len(entry.runs)) for entry in compare(runs, **options).configurations]

    assert rows(run("a"), run("b"), run("a")) == [("a", 2), ("b", 1)]
    assert rows(run("a"), run("a"), run("a")) == [("a #1", 1), ("a #2", 2)]
    assert rows(run("a"), run("b"), run("b", host={"cores": 96})) == [("a", 1), ("b #1", 1), ("b #2", 1)]
    old = [run("a", run_id="x"), run("a", run_id="y")]
    assert rows(run("a"), *old, control={"x", "y"}) == [("a #2", 2), ("a #1", 1)]
    with pytest.raises(CampaignError, match="the control must be one configuration"):
        rows(old[0], run("b", run_id="z"), control={"x", "z"})


def test_it_warns_of_other_hosts_runtimes_and_gates(run):
    def on(arm, cores, onnx, swap):
        server = {"python": "3.11", "packages": {"onnx": onnx, "numpy": "2"}}
        return run(arm, host={"cores": cores}, server=server, tables={"gates": {"max_swap_growth": swap}})

    assert compare([on("a", 2, "1.0", 512 * MIB), on("b", 2, "1.0", 512 * MIB)]).warnings == []
    assert compare([on("a", 2, "1.0", 512 * MIB), on("b", 8, "1.1", None)]).warnings == [
        "the hosts differ: cores 2 (a) against 8 (b)",
        "the runtimes differ: onnx 1.0 (a) against 1.1 (b)",
        "the gates differ: max_swap_growth 512 MiB (a) against off (b)",
    ]


def test_a_warning_names_the_sides_once_and_leads_with_what_both_have(run):
    old, new = ({"python": "3", "packages": p} for p in ({"alone": "1", "torch": "2.1"}, {"torch": "2.2"}))
    assert compare([run("a", server=old), run("b", server=new)]).warnings == [
        "the runtimes differ: torch 2.1 (a) against 2.2 (b); alone 1 against none"
    ]


def test_it_warns_that_a_peak_under_load_is_not_a_peak_without(run):
    assert compare([run("a"), run("b", tables={"load": {"concurrency": [8]}})]).warnings == [
        "the load phases, which count in peak memory, differ: phases none (a) against closed-loop-8 (b)"
    ]


@pytest.mark.parametrize(
    ("control", "candidate", "status"),
    [
        ({}, {"start": 109, "mib": 320}, "pass"),
        ({"mib": 338}, {"mib": 355}, "pass"),  # the ends of four identical Piper runs
        ({}, {"start": 20}, "pass"),
        ({}, {"start": 115}, "fail"),
        ({"mib": 407}, {"mib": 507}, "not_evaluated"),  # two identical Piper runs
        ({}, {"mib": 410}, "fail"),
        ({"stall": 0}, {"stall": 30}, "fail"),
        ({"errors": 1}, {"errors": 2}, "fail"),
        ({}, {"start": 1, "outcome": "incomplete-resource"}, "fail"),
        ({}, {"outcome": "interrupted"}, "not_evaluated"),
        ({"outcome": "incomplete-resource"}, {}, "not_evaluated"),
        ({"errors": 1}, {}, "not_evaluated"),
        ({}, {"mib": None}, "not_evaluated"),
        ({"start": None}, {"start": None}, "not_evaluated"),
    ],
)
def test_only_a_known_figure_within_the_margin_passes(run, control, candidate, status):
    comparison = compare([run("a", **control), run("b", **candidate)], may_skip=False)
    assert check_regression(comparison, 0.1).status == status


@pytest.mark.parametrize(("peaks", "status"), [((340, 342), "fail"), ((300, 390), "not_evaluated")])
def test_a_small_rise_in_memory_regresses_once_repeats_confirm_it(run, peaks, status):
    runs = [run("a", mib=300), run("a", mib=301), *(run("b", mib=peak) for peak in peaks)]
    assert check_regression(compare(runs), 0.1).status == status


def test_repeats_that_disagree_do_not_pass_a_rise(run):
    runs = [run("a", start=100), run("a", start=130), run("b", start=125), run("b", start=150)]
    assert check_regression(compare(runs), 0.1).status == "not_evaluated"


def test_a_run_that_listeners_rejected_does_not_pass_for_being_quick(run):
    quick = run("b", start=50)
    quick.assessment["promotion"] |= {"status": "rejected", "blockers": ["a listener confirmed a defect in case-1"]}
    comparison = compare([run("a"), quick])
    assert comparison.warnings == [
        "b was rejected (a listener confirmed a defect in case-1), whatever these figures show"
    ]
    assert check_regression(comparison, 0.1).status == "fail"


def test_only_what_moves_an_error_rate_makes_recognisers_differ(run):
    def warnings(**recogniser):
        other = run("b", errors=1)
        other.evidence.steps[0].recogniser.update(recogniser)
        return compare([run("a", errors=1), other]).warnings

    assert (warnings(as_frozen=False, flag_rules=9), len(warnings(model="large"))) == ([], 1)


def test_a_change_is_worded_so_that_it_cannot_mislead(run):
    def row(control, candidate):
        return comparison_view(compare([run("a", start=control), run("b", start=candidate)])).rows[1]

    assert row(100, 150).changes[1].cells[3:] == ("+50%", "+50% to +50%", "worse")
    assert row([10] * 5 + [900] * 3, 50).changes[1].cells[3:5] == ("+400%", "-94% to +400%")
    assert row(0, 50).changes[1].cells[3:5] == ("+50 ms", "+50 ms to +50 ms")
    assert "5% or less" in " ".join(row(100, 103).notes)


def test_every_dot_of_the_chart_has_a_row_for_its_label_however_close_they_lie(run):
    chart = trade_off(compare([run(f"arm-{n}") for n in range(30)]))
    rows = [dot.label_y for dot in chart.dots]
    assert (len(rows), min(below - above for above, below in pairwise(rows)), rows[-1] < chart.height) == (30, 40, True)


@pytest.mark.parametrize(
    ("start", "reach"), [([120] * 4 + [160] * 4, 2), ([700] * 4 + [900] * 4, 10), ([2] * 4 + [3] * 4, 100)]
)
def test_an_interval_is_drawn_whole_however_large_the_change(run, start, reach):
    row = comparison_view(compare([run("a", start=100), run("b", start=start)])).rows[1]
    low, _, high = row.changes[1].places(row.reach)
    assert (row.reach, 0 < low < high < 100) == (reach, True)


def test_a_run_against_itself_does_not_pass(run):
    assert check_regression(compare([run("a")] * 2), 0.1).status == "not_evaluated"


def test_an_interval_is_of_the_ratio(run):
    starts = [40, 60, 90, 150, 300, 700, 1500, 3000]
    quicker = [start * (0.25, 0.27)[n % 2] for n, start in enumerate(starts)]
    change = comparison_view(compare([run("a", start=starts), run("b", start=quicker)])).rows[1].changes[1]
    assert change.cells[3:] == ("-73%", "-75% to -73%", "better")


def test_a_timing_regresses_only_where_its_whole_interval_is_beyond_the_margin(run):
    check = check_regression(compare([run("a"), run("b", start=[104] * 6 + [112] * 2)]), 0.1)
    assert (check.status, "reaches within the margin" in check.unknown[0]) == ("not_evaluated", True)


def busy(run, *, only_cases=()):
    summary = "the host was busy: other programs took 1.9 of 2 cores"
    whole = {"busy": True, "warm_busy": True, "summary": summary}
    run.assessment["host_contention"] |= {"busy_cases": list(only_cases)} if only_cases else whole
    return run


@pytest.mark.parametrize("side", [0, 1], ids=["control", "candidate"])
@pytest.mark.parametrize("start", [10, 100, 1080])
def test_timings_from_a_busy_host_are_never_ranked(run, side, start):
    runs = [run("a"), run("b", start=start)]
    busy(runs[side])
    comparison = compare(runs)
    difference, check = found(*runs)["playback_start_ms"], check_regression(comparison, 0.1)
    assert (difference.finding, difference.host_busy, difference.ratio) == ("not_comparable", True, None)
    assert (check.status, "other programs took 1.9 of 2 cores" in check.unknown[0]) == ("not_evaluated", True)
    assert comparison_view(comparison).rows[side].cells[3].startswith("(")
    assert [dot.entry.name for dot in trade_off(comparison).dots if dot.x is None] == ["ab"[side]]


@pytest.mark.parametrize(
    ("side", "start", "finding", "status"),
    [
        (1, 150, "not_comparable", "not_evaluated"),
        (1, 100, "no_clear_difference", "pass"),
        (1, 50, "better", "pass"),
        (0, 150, "worse", "fail"),
        (0, 50, "not_comparable", "pass"),
    ],
)
def test_a_side_whose_host_is_in_doubt_is_never_called_slower(run, side, start, finding, status):
    runs = [run("a"), run("b", start=start)]
    runs[side].assessment["host_contention"] |= {"busy": None, "warm_busy": None, "warm_in_doubt": True}
    assert (found(*runs)["playback_start_ms"].finding, check_regression(compare(runs), 0.1).status) == (finding, status)


@pytest.mark.parametrize(("start", "status"), [(100, "pass"), (130, "fail")])
def test_runs_from_before_the_cpu_was_recorded_are_judged_as_measured(run, start, status):
    runs = [run("a"), run("b", start=start)]
    for old in runs:
        old.assessment["rules_version"] = 2
        del old.assessment["host_contention"]
    assert check_regression(compare(runs), 0.1).status == status


def at_speed(run, cpu_ms, *, server_cores=2, method="one", readings=CASES):
    """The same run, with all its timings in step, on a host where the reference work took so long."""
    work = ReferenceWork(method=method, cpu_ms=cpu_ms)
    for n, row in enumerate(run.evidence.cases):
        cpu = row.cpu.model_copy(update={"reference_work": work if n < readings else None})
        timings = {"audible_ttfa_ms": row.playback_start_ms, "rtf": row.playback_start_ms / 1000}
        run.evidence.cases[n] = row.model_copy(update={"cpu": cpu} | timings)
    run.assessment["host_contention"]["server_cores"] = server_cores
    return run


@pytest.mark.parametrize(
    ("start", "host", "finding", "status"),
    [
        (128, {"cpu_ms": 14.9}, "not_comparable", "not_evaluated"),  # the host explains it all
        (128, {"cpu_ms": 14}, "worse", "not_evaluated"),  # what is left is within the margin
        (150, {"cpu_ms": 14}, "worse", "fail"),
        (130, {"cpu_ms": 10.2}, "worse", "fail"),
        (130, {"cpu_ms": 6.9}, "worse", "fail"),
        (104, {"cpu_ms": 6.9}, "no_clear_difference", "not_evaluated"),  # 30% slower, on a quicker host
        (80, {"cpu_ms": 6.9}, "not_comparable", "pass"),
        (50, {"cpu_ms": 6.9}, "better", "pass"),
        (100, {"cpu_ms": 13}, "no_clear_difference", "pass"),
        (130, {"cpu_ms": 12.5}, "worse", "fail"),  # the reference work exaggerates a small change
        (128, {"cpu_ms": 14.9, "server_cores": 0.1}, "worse", "fail"),
        (128, {"cpu_ms": 14.9, "method": "another"}, "worse", "fail"),
        (128, {"cpu_ms": 14.9, "readings": 7}, "worse", "fail"),
    ],
)
def test_a_change_in_the_hosts_own_speed_is_not_put_down_to_the_server(run, start, host, finding, status):
    control = at_speed(run("a"), 10, server_cores=host.get("server_cores", 2))
    runs = [control, at_speed(run("b", start=start), **host)]
    check = check_regression(compare(runs), 0.1)
    assert (found(*runs)["playback_start_ms"].finding, check.status) == (finding, status)
    assert all("the host itself ran" in words for words in check.unknown)


def test_unlike_hosts_are_compared_with_their_speeds(run):
    runs = [at_speed(run("a"), 10), at_speed(run("a", start=200, host={"cores": 1}), 20)]
    difference = found(*runs)["playback_start_ms"]
    assert (difference.finding, difference.host_slowdown) == ("worse", None)


@pytest.mark.parametrize(
    ("candidate", "status", "effects", "is_repeated"),
    [
        ({"start": 125}, "fail", {"latency": "regressed", "memory": "same", "capacity": "not_judged"}, True),
        ({"start": 200}, "fail", {"latency": "regressed"}, False),
        ({"start": 125, "mib": 600}, "fail", {"memory": "regressed"}, False),
        ({"mib": 360}, "not_evaluated", {"memory": "undecided"}, True),
        ({"errors": 3}, "fail", {"words": "regressed"}, False),
        ({"errors": None}, "pass", {"words": "not_judged"}, True),
        ({"start": 200, "host": {"cores": 96}}, "not_evaluated", {"latency": "undecided"}, True),
        ({"outcome": "incomplete-resource"}, "fail", {"latency": "not_judged"}, False),
    ],
)
def test_an_upgrade_is_repeated_only_where_that_can_change_the_answer(run, candidate, status, effects, is_repeated):
    sides = run("a", errors=1), run("b", **{"errors": 1} | candidate)
    comparison = against_baseline(*sides, 0.1)
    upgrade = upgrade_of(*sides, comparison)
    assert (upgrade.status, bool(within_the_noise(comparison, 0.1))) == (status, is_repeated)
    assert {effect.topic: effect.status for effect in upgrade.effects}.items() >= effects.items()


@pytest.mark.parametrize(
    ("first", "on_samples", "on_all_cases", "status", "pairs"),
    [
        (100, 100, None, "pass", 3),
        (100, 130, None, "fail", 3),  # the first pair was lucky
        (130, 100, 100, "pass", 6),  # it was drift
        (130, 100, 130, "fail", 6),  # it slows only after many cases
        (100, "busy", None, "not_evaluated", 8),
    ],
)
def test_repeats_decide_a_timing_within_the_noise(
    sim, run, monkeypatch, first, on_samples, on_all_cases, status, pairs
):
    resolved, roles = resolve_arm(str(sim.folder / "quick.toml"), {}), []

    def repeat(_gate, side, _number, cases, **_):
        roles.append(side.role)
        start = 100 if side.role == "baseline" else on_all_cases if cases.step == 1 else on_samples
        return busy(run("b")) if start == "busy" else run(side.role, start=start)

    monkeypatch.setattr(gate.UpgradeGate, "_run", repeat)
    monkeypatch.setattr(gate, "_stride", lambda _: 2)
    baseline = mock.Mock(run=run("a"), **{"arm_beside.return_value": resolved})
    upgrade = gate.UpgradeGate(baseline, resolved, run("b", start=first), 0.1, sim.runs, None, None).decide()
    assert (upgrade.status, len(roles) / 2) == (status, pairs)


def test_a_busy_candidate_is_timed_again_where_the_baseline_cannot_run(sim, run, monkeypatch):
    monkeypatch.setattr(gate.UpgradeGate, "_run", lambda *_, **__: run("b", start=130))
    baseline = mock.Mock(run=run("a"), **{"arm_beside.side_effect": CannotRepeat("it is gone")})
    upgrade = gate.UpgradeGate(baseline, None, busy(run("b")), 0.1, sim.runs, None, None).decide()
    assert (upgrade.status, upgrade.repeats.startswith("the candidate ran 3 times more")) == ("fail", True)


def test_a_busy_host_excuses_no_memory(run):
    assert check_regression(compare([run("a"), busy(run("b", mib=600))]), 0.1).status == "fail"


def test_only_the_quiet_repeats_and_cases_are_compared(run):
    repeats = [run("a"), busy(run("b", start=900)), run("b", start=101)]
    assert (found(*repeats)["playback_start_ms"].candidate, check_regression(compare(repeats), 0.1).status) == (
        101,
        "pass",
    )
    tail = found(run("a"), busy(run("b", start=[900] + [100] * 7), only_cases=["case-1"]))["playback_start_p95_ms"]
    assert (tail.candidate, tail.basis) == (100, "across cases, one run each, less 1 timed at a busy moment")


def test_runs_of_one_hash_that_other_files_served_are_no_repeats(run):
    def rows(*fingerprints):
        runs = [run("a") for _ in fingerprints]
        for each, fingerprint in zip(runs, fingerprints, strict=True):
            each.assessment["fingerprint_sha256"] = fingerprint
        runs = [
            each if fingerprint else each._replace(evidence=dataclasses.replace(each.evidence, fingerprint=None))
            for each, fingerprint in zip(runs, fingerprints, strict=True)
        ]
        return [(entry.fingerprint_sha256, len(entry.runs)) for entry in compare([*runs, run("b")]).configurations[:-1]]

    assert rows("old", "new", "old") == [("old", 2), ("new", 1)]
    assert rows("old", None) == [("old", 2)]
    assert rows("old", "new", None) == [("old", 1), ("new", 1), (None, 1)]


def loaded(run, name, *, levels=(4,), failed=0, kind="http_error", start_ms=100, others_s=0, server_s=5, limit=None):
    """A run with 31 requests at each level. `start_ms` may be one for each level."""
    tables = {"load": {"concurrency": list(levels)}, "playout": {"max_p95_audible_ttfa_ms": limit}}
    made, rows = run(name, tables=tables), []
    for level, ms in zip(levels, start_ms if isinstance(start_ms, list) else [start_ms] * len(levels), strict=True):
        phase = f"closed-loop-{level}"
        for n in range(31):
            figures = {"failure": None, "playback_start_ms": ms, "audible_ttfa_ms": ms, "rtf": 0.1}
            result = {"failure": Failure(kind=kind, message="no")} if n < failed else figures
            rows.append(LoadRequest(phase=phase, case_id=f"case-{n % CASES + 1}", due_s=n, late_ms=0, **result))
        cpu = CpuUse(wall_s=30, cores=2, server_s=server_s, others_s=others_s)
        facts = {"arrivals_per_s": None, "measured_s": 30, "client_lag_p95_ms": 0, "client_cpu_percent": 1}
        rows.append(LoadPhase(phase=phase, kind="closed_loop", concurrency=level, finished=True, cpu=cpu, **facts))
    evidence = dataclasses.replace(made.evidence, load=rows)
    made.assessment["load"] = judge_load(evidence, UNHEARD, rules=3).document()
    made.assessment["host_contention"] = judge_contention(evidence).document()
    return made._replace(evidence=evidence)


@pytest.mark.parametrize(
    ("control", "candidate", "status", "words"),
    [
        ({}, {}, "pass", ""),
        ({}, {"failed": 21}, "fail", "rose from 0.0% to 67.7% (21 of 31 failed, against 0 of 31)"),
        ({}, {"failed": 31}, "fail", "failure rate in closed-loop-4"),
        ({"failed": 3}, {"failed": 4}, "pass", ""),
        ({"failed": 3}, {"failed": 21}, "fail", "failure rate"),
        ({}, {"start_ms": 150}, "fail", "playback start in closed-loop-4 rose from 100 ms to 150 ms"),
        ({}, {"start_ms": 150, "others_s": 50}, "not_evaluated", "the host was busy"),
        ({}, {"failed": 21, "kind": "timeout", "others_s": 50}, "not_evaluated", "the host was busy"),
        ({}, {"failed": 21, "others_s": 50}, "fail", "failure rate"),
        ({}, UNSEEN, "pass", ""),
        ({}, {"start_ms": 150} | UNSEEN, "not_evaluated", "may have been busy"),
        ({}, {"failed": 21, "kind": "timeout"} | UNSEEN, "not_evaluated", "may have been busy"),
        ({}, {"failed": 21} | UNSEEN, "fail", "failure rate"),
        (
            {"levels": (2, 4), "limit": 102},
            {"levels": (2, 4), "limit": 102, "start_ms": [100, 104]},
            "fail",
            "capacity, at once fell from 4 to 2",
        ),
    ],
)
def test_load_results_are_judged(run, control, candidate, status, words):
    comparison = compare([loaded(run, "a", **control), loaded(run, "b", **candidate)])
    check = check_regression(comparison, 0.1)
    assert (check.status, words in " ".join([*check.regressions, *check.unknown])) == (status, True), check
    assert "closed-loop-4: failure rate" in [change.cells[0] for change in comparison_view(comparison).rows[1].changes]


@pytest.mark.parametrize(
    "harm", [{"playback_start_ms": 9000}, {"failure": Failure(kind="timeout", message="no")}], ids=["slow", "timed out"]
)
@pytest.mark.parametrize(("others_s", "status"), [(3.6, "pass"), (0, "fail")])
def test_a_busy_moment_in_a_quiet_load_phase_is_left_out(run, harm, others_s, status):
    candidate = loaded(run, "b")
    *requests, phase = candidate.evidence.load
    cpu = CpuUse(wall_s=2, cores=2, server_s=0.2, others_s=others_s)
    harmed = [request.model_copy(update=harm) for request in requests[:CASES]]
    moment = LoadStretch(phase=phase.phase, until_s=CASES - 2.5, cpu=cpu)  # the last two began in it
    harmed[-2:] = [request.model_copy(update={"due_s": 0}) for request in harmed[-2:]]
    rows = [*harmed[:-2], moment, *harmed[-2:], *requests[CASES:], phase]
    candidate = candidate._replace(evidence=dataclasses.replace(candidate.evidence, load=rows))
    candidate.assessment["load"] = judge_load(candidate.evidence, UNHEARD, rules=3).document()
    assert check_regression(compare([loaded(run, "a"), candidate]), 0.1).status == status


def test_a_load_phase_that_one_side_lacks_is_named(run):
    check = check_regression(compare([loaded(run, "a", levels=(4, 8)), loaded(run, "b")]), 0.1)
    assert "b: load phases that only one side has: closed-loop-8" in check.not_judged


def test_the_command_judges_load_from_a_public_zip(tmp_path):
    with contextlib.closing(Sim(tmp_path)) as sim:
        arm = {"cases": 1, "load": {"concurrency": [4], "duration_s": 2, "warmup_s": 0}}
        sim.run(name="sound", **arm)
        sim.cli("collect", "sound", "--public", "--output", "base.zip")
        sim.script("every", step("answer", status=500, text="overloaded"))
        for moment in ("cold", 1):
            sim.script(moment)
        sim.run(name="failing", request={"body": {"voice": "other"}}, **arm)
        result = sim.cli("compare", "base.zip", "failing", "--fail-on-regression", "10%")
    assert result.code == 1
    assert "failure rate in closed-loop-4 rose from 0.0% to 100.0%" in " ".join(result.stdout.split())


def test_the_command_shows_the_difference_and_the_stopped_arm(sim):
    result = sim.cli("compare", "quick", "slow", "big")
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert result.code == 0
    assert any(line.startswith("playback start ") and line.endswith(" worse") for line in lines)
    assert "Intervals are across cases, one run each." in result.stdout
    assert "Not ranked big: incomplete-resource after 2 of 8 cases" in " ".join(lines)
    assert "big against" not in result.stdout


def test_the_exit_status_serves_ci_and_a_public_zip_will_do(sim):
    sim.cli("collect", "quick", "--public", "--output", "base.zip")
    worse = sim.cli("compare", "slow", "--control", "base.zip", "--fail-on-regression", "25%", "--json")
    assert (worse.code, worse.json["control"], worse.json["regression_check"]["status"]) == (1, "quick", "fail")
    better = sim.cli("compare", "quick", "slow", "--control", "slow", "--fail-on-regression", "0.9")
    assert (better.code, "by more than 90%" in better.stdout) == (0, True)
    assert "like 10%" in sim.cli("compare", "quick", "slow", "--fail-on-regression", "lots").stderr


def test_it_refuses_what_does_not_verify_or_cannot_be_paired(sim):
    shutil.copytree(next(sim.runs.glob("*slow*")), edited := sim.folder / "edited")
    (edited / "cases.jsonl").write_text((edited / "cases.jsonl").read_text().replace('"rtf":', '"rtf": '))
    shutil.copy(edited / "assessment.json", sim.folder / "alone.json")
    for arguments, words in (
        (["edited"], "does not verify: changed: cases.jsonl"),
        (["alone.json"], "an assessment alone"),
        ([RELEASED / "complete"], "unknown signer"),
        ([RELEASED / "complete", "--signers", RELEASED / "signers"], "different corpora"),
    ):
        result = sim.cli("compare", "quick", *arguments, "--json")
        assert (result.code, result.stdout) == (2, ""), result
        assert words in result.stderr


def test_the_report_compares_what_it_can_and_keeps_the_rest(sim):
    released = [RELEASED / "complete", RELEASED / "incomplete-resource", "--signers", RELEASED / "signers"]
    assert sim.cli("report", "quick", "slow", "big", *released, "--output", "all.html").code == 0
    page = (sim.folder / "all.html").read_text()
    assert (page.count("<h2>Comparison"), page.count("<article"), page.count('class="dot bad stopped"')) == (2, 5, 2)
    assert page.index('class="candidates"') < page.index("<h2>Comparison")
    assert "### slow against quick" in sim.cli("report", "quick", "slow", "--format", "markdown").stdout
