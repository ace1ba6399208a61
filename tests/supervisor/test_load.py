"""Load phases: what is sent, what is concluded, and how a stop ends them."""

import dataclasses
import itertools
import json
import statistics
import zipfile

import pytest
from simulator.driver import rows_of, step
from simulator.forgery import sign_again
from simulator.listeners import ANY_HOST_GATES, Listen
from simulator.paths import FIXTURES
from simulator.transcriber import Transcriber

from campaign.arms.load_plan import poisson_times
from campaign.assessment.load import judge_load
from campaign.assessment.load_leaks import NO_CACHE, KnownCache
from campaign.assessment.model import IndependentQuality
from campaign.evidence.bundle import open_bundle
from campaign.evidence.cpu import CpuUse
from campaign.evidence.load import LoadMemory, LoadPhase, LoadRequest
from campaign.evidence.reader import read_evidence
from campaign.evidence.trials import Holdings
from monitors.sizes import GIB, MIB

pytestmark = pytest.mark.long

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


def run_under_load(sim, *steps, load, **tables):
    """Its cases all succeed. It has no trials, so only its load can reject it."""
    sim.script("every", *steps)
    result = sim.run(load=BRIEF | load, **tables)
    assert result.json["outcome"] == "complete", result
    return result.json


@pytest.mark.parametrize(
    ("load", "every", "status"), [({"soak_s": 1}, 1, 500), ({"concurrency": [1], "duration_s": 3}, 3, 503)]
)
def test_failures_at_a_level_that_is_needed_reject(sim, load, every, status):
    failing = step("answer", status=status, text="no")
    assessment = run_under_load(sim, step("after_requests", count=4, every=every, steps=[failing]), load=load)
    (blocker,) = assessment["promotion"]["blockers"]
    assert (assessment["promotion"]["status"], "requests failed in" in blocker) == ("rejected", True)
    headline = sim.cli("report", "latest", "--format", "markdown").stdout.splitlines()[0]
    assert (headline.startswith("# Rejected: "), "requests failed in" in headline) == (True, True)

    sign_again(sim.latest, lambda forged: forged["promotion"].update(status="pending"))
    assert 'promotion.status is "pending"' in sim.cli("verify", "latest").stdout


def test_a_server_that_is_busy_for_a_moment_after_each_answer_serves_one_listener(sim):
    lingering = step("after_requests", count=4, steps=[step("busy_after_an_answer", seconds=0.09)])
    alone, crowded = run_under_load(sim, lingering, load={"concurrency": [1, 8]})["load"]["phases"]
    assert (alone["failures"], alone["rejections"], bool(crowded["failures"])) == ({}, [], True)


def test_answers_from_one_shared_buffer_reject_and_hold_no_load(sim):
    speak = step("speak", takes_s=0.15, shares="buffer")
    assessment = run_under_load(sim, speak, load={"concurrency": [1, 4]}, playout={"max_rtf": 1000})
    alone, crowded = assessment["load"]["phases"]
    assert (alone["mixed_up"], crowded["speech"], crowded["within_limits"]) == (0, "wrong", False)
    assert assessment["load"]["highest_concurrency_within_limits"] == 1
    assert assessment["promotion"]["blockers"] == [
        f"{crowded['mixed_up']} answer(s) in closed-loop-4 were another request's speech"
    ]


def test_a_leak_in_a_soak_rejects(sim):
    leak = [step("allocate", mib=2, step_mib=2), step("sleep", seconds=0.05)]
    assessment = run_under_load(sim, *leak, load={"soak_s": 7})
    (soak,), (blocker,) = assessment["load"]["phases"], assessment["promotion"]["blockers"]
    assert blocker.startswith("in the soak, memory grew by ")
    assert soak["peak_memory_bytes"] >= soak["memory_slope"]["last_bytes"] > soak["memory_slope"]["first_bytes"]


def test_no_cache_flatters_a_load_and_each_case_keeps_its_fields(sim):
    cases = [
        {"id": voice, "text": f"A line for {voice} to say.", "request": {"voice": voice}} for voice in ("al", "bo")
    ]
    (sim.folder / "voices.jsonl").write_text("".join(f"{json.dumps(case)}\n" for case in cases))
    caching = step("speak", takes_s=0.2, caches=True)
    (phase,) = run_under_load(sim, caching, corpus="voices.jsonl", load={"concurrency": [2]})["load"]["phases"]
    assert phase["figures"]["ttfa_ms"]["median"] >= 200
    bodies = [request["body"] for request in sim.requests[1:]]
    assert len({body["input"] for body in bodies}) == len(bodies) > 4
    assert {body["voice"] for body in bodies[2:]} == {"al", "bo"}


def test_kept_audio_is_transcribed_heard_and_published_like_the_cases(sim):
    del sim.env["CAMPAIGN_HOST_PROBE"]
    tables = {"playout": {"max_rtf": 1000}, "service": {"listeners": 2}, "promotion": {"min_cases": 3}}
    run_under_load(
        sim, step("speak"), load={"concurrency": [1, 2, 3], "duration_s": 0.5}, gates=ANY_HOST_GATES, **tables
    )
    run, garbled = sim.latest, lambda text: "something else entirely was said here"
    with Transcriber(run, {"closed-loop-2": garbled, "closed-loop-3": garbled}) as endpoint:
        heard = sim.cli("transcribe", run, "--endpoint", endpoint.url, "--json").json
    quality = heard["independent_quality"]
    assert (quality["error_rates"]["overall"]["cases"], quality["error_rates"]["overall"]["normalised"]) == (3, 0)
    assert [phase["speech"] for phase in heard["load"]["phases"]][1:] == ["flagged", "flagged"]
    assert (heard["load"]["highest_concurrency_within_limits"] or 1, heard["promotion"]["status"]) == (1, "pending")

    listen = Listen(sim, run)
    for case in quality["flagged_cases"]:
        assert listen.get("/clip.wav", "al", case_id=case["case_id"]).content.startswith(b"RIFF")
        verdict = "confirmed" if case["case_id"].startswith("closed-loop-3/") else "cleared"
        listen.judge("al", case["case_id"], verdict, reasons=len(case["reasons"]))
    listen.sign("al")
    final = listen.end().json
    assert (final["load"]["highest_concurrency_within_limits"], final["promotion"]["status"]) == (2, "promotable")

    assert sim.cli("collect", run, "--output", "public.zip", "--public").code == 0
    assert "audio/sample-0001.16k.wav" in zipfile.ZipFile(sim.folder / "public.zip").namelist()
    assert sim.cli("verify", "public.zip", "--allow-withheld").code == 0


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


def judged(*phases, limits=True, listeners=None, clients=1, cache=NO_CACHE, rules=3):
    with open_bundle(FIXTURES / "format-1" / "complete") as bundle:
        evidence = read_evidence(bundle, {})
    evidence.arm.configuration["load"] = {"concurrency": [1, 2, 4], "soak_concurrency": clients}
    evidence.arm.configuration["playout"] = {"max_p95_audible_ttfa_ms": 100} if limits else {}
    evidence.arm.configuration["service"] = {"listeners": listeners} if listeners else {}
    evidence = dataclasses.replace(evidence, load=[row for rows in phases for row in rows])
    return judge_load(evidence, IndependentQuality(qualification_status="not_evaluated"), rules=rules, cache=cache)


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


@pytest.mark.parametrize(
    ("rows", "listeners", "rejects", "is_undecided"),
    [
        (phase_rows(1, ttfa_ms=101), None, True, False),
        (phase_rows(2, failure="http_error"), None, False, False),
        (phase_rows(2, failure="http_error"), 2, True, False),
        (phase_rows(2, ttfa_ms=101), 2, True, False),
        (phase_rows(4, ttfa_ms=101, failure="timeout"), 2, False, False),
        (phase_rows(4, kind="soak", failure="http_error"), 2, True, False),
        (phase_rows(2, ttfa_ms=101, use=BUSY), 2, False, True),
        (phase_rows(2, failure="timeout", use=BUSY), 2, False, True),
        (phase_rows(2, failure="http_error", use=BUSY), 2, True, True),
        (phase_rows(2, ttfa_ms=101, cpu=95), 2, False, True),
        (phase_rows(4, ttfa_ms=101, use=BUSY), 2, False, False),
    ],
)
def test_only_the_load_that_is_needed_has_a_say(rows, listeners, rejects, is_undecided):
    (phase,) = judged(rows, listeners=listeners).phases
    assert (bool(phase.rejections), bool(phase.undecided)) == (rejects, is_undecided)


@pytest.mark.parametrize(("most_open", "rejects"), [(2, True), (3, False)])
def test_among_arrivals_a_failure_counts_if_few_were_open(most_open, rejects):
    failure = {"kind": "http_error", "message": ""}
    failed = LoadRequest(
        phase="closed-loop-None", case_id="a", due_s=1, late_ms=0, most_open=most_open, failure=failure
    )
    assert bool(judged([failed], phase_rows(None, kind="poisson"), listeners=2).phases[0].rejections) == rejects


@pytest.mark.parametrize(
    ("mib_at", "requests_each", "verdict"),
    [
        (lambda n: 3 * n, 1, "leak"),
        (lambda n: 1.3 * n, 20, "leak"),  # too little a request to reach the gate in 10,000, but 18 GiB an hour
        (lambda n: 0.02 * n, 1, None),
        (lambda n: 3 * min(n, 1000), 1, None),
        (lambda n: 2000 * (n > 1500) + 50 * (n % 7), 1, None),
        (lambda n: 3 * max(0, n - 2400), 1, "undecided"),
    ],
    ids=["a leak", "by the hour", "slight", "a cache", "an arena's step", "begun late"],
)
def test_a_soak_tells_a_leak_from_what_levels_off(mib_at, requests_each, verdict):
    assert soak_verdict(map(mib_at, range(3000)), requests_each) == verdict


def test_no_short_soak_calls_an_arena_a_leak():
    """Real Piper's memory with eight clients, in MiB, read after every request or two."""
    jumps = {0: 1055, 1: 4, 2: 4, 3: 65, 4: 74, 5: 73, 6: 1, 7: 1, 9: 1, 12: 5, 13: 1, 15: 1, 16: 41, 18: 3, 19: 2}
    jumps |= {20: 3, 23: 111, 27: 1, 30: 1, 32: 51, 33: 32, 34: 84, 36: 3, 42: 9, 43: 35, 44: 11, 45: 80, 46: 27}
    levels = list(itertools.accumulate(jumps.get(n, 0) for n in range(48)))
    assert {soak_verdict(levels[:end], 2, clients=8) for end in range(16, 49)} == {None, "undecided"}
    assert soak_verdict((level + 30 * n for n, level in enumerate(levels)), 2, clients=8) == "leak"


@pytest.mark.parametrize(("readings", "verdict"), [(500, "undecided"), (3000, "leak")])
def test_a_cache_of_answers_excuses_growth_only_until_the_need_is_served(readings, verdict):
    assert soak_verdict((8 * n for n in range(readings)), 4, cache=KnownCache(3 * MIB)) == verdict


@pytest.mark.parametrize(("readings", "verdict"), [(60, "undecided"), (300, "leak")])
def test_a_soak_goes_on_from_a_trial_that_could_not_tell_a_cache_from_a_leak(readings, verdict):
    assert soak_verdict((2 * n for n in range(readings)), 1, cache=KnownCache(filled_for=100)) == verdict


def soak_verdict(levels_mib, requests_each, **more):
    def rows():
        for n, mib in enumerate(levels_mib):
            size = round((200 + mib) * MIB)
            held = Holdings(memory_bytes=size, free_percentage=60, pool_bytes=16 * GIB)
            yield from [phase_rows(1)[1]] * requests_each
            yield LoadMemory(phase="closed-loop-1", at_s=n / 4, server_memory_bytes=size, holdings=held)

    (phase,) = judged(rows(), phase_rows(1, kind="soak")[-1:], **more).phases
    return "leak" if phase.rejections else "undecided" if phase.undecided else None
