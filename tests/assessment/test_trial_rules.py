"""The edges of the trials' rules, on made-up readings."""

import dataclasses
import random

import pytest

from campaign.arms.frozen import Configuration
from campaign.assessment.trials import memory_growth, overlap, real_time, slowdown
from campaign.assessment.trials.cache import cached_cases
from campaign.assessment.trials.tried import Tried
from campaign.corpora.corpus import Case
from campaign.evidence.cpu import CpuUse, ReferenceWork
from campaign.evidence.records import CaseRow
from campaign.evidence.trials import Holdings, OverlapCheck, TrialRequest
from monitors.sizes import GIB, MIB

CORPUS = [Case(id=f"case-{n}", text=f"Text {n:02}.") for n in range(60)]
# Real Piper's memory after each of the shipped corpus's short cases, in MiB.
PIPER = [350, 360, 360, 382, 382, *[391] * 7, 418, 449, 449, 449, 450, 450, 494, 496, *[499] * 6, *[500] * 17, 503]


def cpu(work_ms=10, others=0.0, waited_s=0.0):
    work = ReferenceWork(method="made up", cpu_ms=work_ms)
    return CpuUse(wall_s=1, cores=2, server_s=0.3, others_s=others, server_waited_s=waited_s, reference_work=work)


def tried(plain, *, took=lambda n: 1, held=lambda n: 400, used=lambda n: cpu(), repeat_s=None, **tables):
    """The cold request, 60 cases and so many plain requests. Each function is given a request's number."""
    server = {"command": ["serve"], "url": None, "stop_command": None}
    arm = {"server": server, "request": {"body": {}}, "gates": {"min_free_percent": 15}, "corpus_sha256": ""}

    def figures(n, case):
        timings = {"total_s": took(n), "audio_s": 4, "rtf": took(n) / 4, "cpu": used(n)}
        return timings | {"case_id": case.id, "text_characters": len(case.text), "failure": None}

    cases = [
        CaseRow(
            request_id=str(n),
            phase="warm" if n else "cold",
            server_memory_bytes=int(held(n) * MIB),
            source_audio={"file": "a.wav", "sha256": case.id},
            **figures(n, case),
        )
        for n, case in enumerate([CORPUS[0], *CORPUS])
    ]
    rows = [
        TrialRequest(
            trial="slowdown",
            role="plain",
            audio_sha256=str(n),
            holdings=Holdings(memory_bytes=int(held(n) * MIB), free_percentage=90, pool_bytes=16 * GIB),
            **figures(n, CORPUS[(n - 61) % 10]),
        )
        for n in range(61, 61 + plain)
    ]
    if repeat_s:
        rows.append(rows[0].model_copy(update={"role": "repeated", "total_s": repeat_s, "rtf": repeat_s / 4}))
    return Tried(Configuration.model_validate(arm | tables), CORPUS, cases, rows)


def noisy(mib):
    return lambda n: random.Random(n).uniform(-mib, mib)


@pytest.mark.parametrize(
    ("held", "status", "is_unclear_at_first"),
    [
        pytest.param(lambda n: PIPER[min(n, len(PIPER) - 1)], "pass", False, id="an arena"),
        pytest.param(lambda n: PIPER[min(n, len(PIPER) - 1)] + 3 * n, "fail", True, id="an arena and a leak"),
        pytest.param(lambda n: 400 + max(0.8 * n, 3 * n - 160), "fail", True, id="a leak into free heap"),
        pytest.param(lambda n: 400 + 3 * n + noisy(10)(n), "fail", True, id="a leak under noise"),
        pytest.param(lambda n: 400 + 64 * (n // 20), "fail", True, id="a leak that comes in blocks"),
        pytest.param(lambda n: 400 + 3 * min(n, 128), "pass", True, id="a cache of 128 answers"),
        pytest.param(lambda n: 400 + 5 * (n % 40), "pass", True, id="a garbage collector"),
        pytest.param(lambda n: 400 + 0.2 * n, "pass", False, id="a leak that fits"),
    ],
)
def test_a_leak_is_told_from_what_levels_off(held, status, is_unclear_at_first):
    def is_unclear(plain):
        return any(growth.may_be_leak(10_000) for growth in memory_growth.growths(tried(plain, held=held)))

    sent = next((plain for plain in range(10, 310, 10) if not is_unclear(plain)), 310)
    assert (memory_growth.judge(tried(sent, held=held)).status, sent > 10) == (status, is_unclear_at_first)


def test_an_arenas_rare_jumps_are_no_leak_under_a_tight_gate():
    evidence = tried(300, held=lambda n: 400 + 15 * (n > 200) + 20 * (n > 300), gates={"max_server_memory": 500 * MIB})
    assert memory_growth.judge(evidence).status == "pass"


def test_growth_is_stated_with_the_requests_that_are_left():
    evidence = tried(40, held=lambda n: 400 + 2 * n, gates={"max_server_memory": 1000 * MIB}, service={"requests": 150})
    trial = memory_growth.judge(evidence)
    assert (trial.status, trial.figures["bytes_per_request"], trial.figures["requests_left"]) == ("pass", 2 * MIB, 200)


def test_uneven_growth_over_few_requests_decides_nothing():
    assert memory_growth.judge(tried(10, held=lambda n: 400 + 90 * (n // 8))).status == "not_run"


@pytest.mark.parametrize(
    ("took", "used", "status"),
    [
        pytest.param(lambda n: 1 + 0.02 * n, lambda n: cpu(), "fail", id="20 ms more each time"),
        pytest.param(lambda n: 1 + 2 * (n > 50), lambda n: cpu(), "fail", id="three times as slow for good"),
        pytest.param(lambda n: 1 + 0.02 * n, lambda n: cpu(10 + 0.2 * n), "pass", id="the host drifts"),
        pytest.param(lambda n: 1 + 0.7 * (n > 50), lambda n: cpu(), "pass", id="a drift that was not measured"),
        pytest.param(lambda n: 1 + 2 * (n > 50), lambda n: cpu(others=1.6 * (n > 50)), "not_run", id="busy later"),
        pytest.param(
            lambda n: 1, lambda n: cpu(others=1.6, waited_s=0.9) if n < 50 else cpu(), "not_run", id="busy first"
        ),
    ],
)
def test_only_the_servers_own_slowdown_fails(took, used, status):
    assert slowdown.judge(tried(48, took=took, used=used)).status == status


@pytest.mark.parametrize(("cases", "is_unclear"), [(10, True), (60, False)])
def test_a_small_rise_is_followed_up_where_few_requests_made_it(cases, is_unclear):
    whole = tried(10, took=lambda n: 1 + 0.2 * (n > 60))
    assert slowdown.is_unclear(dataclasses.replace(whole, cases=whole.cases[: cases + 1])) is is_unclear


def test_growth_that_has_just_stopped_is_told_from_growth_that_goes_on():
    full, filling = (memory_growth.growths(tried(100, held=lambda n, k=k: 3 * min(n + 1, k)))[0] for k in (150, 999))
    assert (full.is_leak(10_000), full.has_paused, filling.has_paused) == (True, True, False)


def test_a_cache_that_was_filled_before_the_run_flatters_nothing_and_fakes_no_slowdown():
    evidence = tried(20, took=lambda n: 0.01 if n < 61 else 5, repeat_s=0.01)
    assert len(cached_cases(evidence)) == 60
    assert (real_time.judge(evidence).status, slowdown.judge(evidence).status) == ("fail", "pass")


def test_a_model_that_repeats_itself_exactly_has_no_cache():
    assert cached_cases(tried(10, took=lambda n: 9 if n == 0 else 1, repeat_s=1)) == []


@pytest.mark.parametrize(
    ("changes", "is_odd"),
    [
        pytest.param({}, False, id="Piper"),
        pytest.param({"to_own": 8.5, "among_own": 8}, False, id="a model that varies widely"),
        pytest.param({"to_own": 5, "among_own": 0}, False, id="a seed that batching upsets"),
        pytest.param({"to_own": 8.5}, True, id="half of it is another's"),
        pytest.param({"audio_s": 7.5}, True, id="another's follows it"),
    ],
)
def test_an_answer_is_odd_only_beyond_the_models_own_variety(changes, is_odd):
    usual = {"audio_s": 4, "alone_s": [3.9, 4.2], "to_own": 3.8, "among_own": 3.9, "to_others": 10, "between_texts": 10}
    assert overlap.is_odd(OverlapCheck(trial="overlap", case_id="case-1", **usual | changes)) is is_odd
