"""The edges of the trials' rules, on made-up readings."""

import dataclasses
import random

import pytest

from campaign.arms.frozen import Configuration
from campaign.assessment.load_leaks import known_cache
from campaign.assessment.model import PhaseResult
from campaign.assessment.trials import long_text, memory_growth, overlap, real_time, slowdown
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


def tried(plain, *, took=lambda n: 1, held=lambda n: 400, used=lambda n: cpu(), repeat_s=None, cases=60, **tables):
    """The cold request, the cases and so many plain requests. Each function is given a request's number."""
    server = {"command": ["serve"], "url": None, "stop_command": None}
    arm = {"server": server, "request": {"body": {}}, "gates": {"min_free_percent": 15}, "corpus_sha256": ""}

    def figures(n, case):
        timings = {"total_s": took(n), "audio_s": 4, "rtf": took(n) / 4, "cpu": used(n)}
        return timings | {"case_id": case.id, "text_characters": len(case.text), "failure": None}

    corpus = CORPUS[:cases]
    timed = [
        CaseRow(
            request_id=str(n),
            phase="warm" if n else "cold",
            server_memory_bytes=int(held(n) * MIB),
            source_audio={"file": "a.wav", "sha256": case.id},
            **figures(n, case),
        )
        for n, case in enumerate([corpus[0], *corpus])
    ]
    rows = [
        TrialRequest(
            trial="slowdown",
            role="plain",
            audio_sha256=str(n),
            holdings=Holdings(memory_bytes=int(held(n) * MIB), free_percentage=90, pool_bytes=16 * GIB),
            **figures(n, corpus[(n - cases - 1) % min(10, cases)]),
        )
        for n in range(cases + 1, cases + 1 + plain)
    ]
    if repeat_s:
        rows.append(rows[0].model_copy(update={"role": "repeated", "total_s": repeat_s, "rtf": repeat_s / 4}))
    return Tried(Configuration.model_validate(arm | tables), corpus, timed, rows)


def noisy(mib):
    return lambda n: random.Random(n).uniform(-mib, mib)


@pytest.mark.parametrize(
    ("held", "status", "is_unclear_at_first"),
    [
        pytest.param(lambda n: PIPER[min(n, len(PIPER) - 1)], "pass", False, id="an arena"),
        pytest.param(lambda n: PIPER[min(n, len(PIPER) - 1)] + 3 * n, "fail", True, id="an arena and a leak"),
        pytest.param(lambda n: 400 + max(0.8 * n, 3 * n - 160), "fail", True, id="a leak into free heap"),
        pytest.param(lambda n: 400 + 3 * n + noisy(10)(n), "fail", True, id="a leak under noise"),
        pytest.param(lambda n: 400 + 64 * ((n - 5) // 20), "fail", True, id="a leak that comes in blocks"),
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


def holding(evidence, **figures):
    """The same, with these figures in each reading. Each is a function of the reading."""
    readings = (
        row.holdings.model_copy(update={k: f(row.holdings) for k, f in figures.items()}) for row in evidence.rows
    )
    rows = [row.model_copy(update={"holdings": held}) for row, held in zip(evidence.rows, readings, strict=True)]
    return dataclasses.replace(evidence, rows=rows)


@pytest.mark.parametrize(("mib", "requests", "status"), [(3, 10_000, "fail"), (0.5, 10_000, "pass"), (3, 2000, "pass")])
@pytest.mark.parametrize("host_gib", [16, 512])
def test_a_leak_gets_the_same_verdict_on_a_large_host(mib, requests, status, host_gib):
    evidence = tried(140, held=lambda n: 400 + mib * n, service={"requests": requests})
    assert memory_growth.judge(holding(evidence, pool_bytes=lambda _: host_gib * GIB)).status == status


def test_a_leak_on_the_gpu_needs_no_gate():
    leaking = tried(140, held=lambda n: 400 + 3 * n)
    trial = memory_growth.judge(
        holding(leaking, gpu_memory_bytes=lambda now: now.memory_bytes, memory_bytes=lambda _: GIB)
    )
    assert (trial.status, trial.figures["gpu_bytes_per_request"]) == ("fail", 3 * MIB)
    assert "which adds 8 GiB in 2,730" in trial.message


@pytest.mark.parametrize(
    ("plain", "held", "status"),
    [
        pytest.param(80, lambda n: 64 * (n // 16), "not_run", id="too few blocks for a rate"),
        pytest.param(300, lambda n: 64 * (n // 16), "fail", id="it ends between two blocks"),
        pytest.param(300, lambda n: 64 * (n > 300), "pass", id="one block"),
        pytest.param(300, lambda n: 64 * (min(n, 200) // 16), "pass", id="blocks that end"),
    ],
)
def test_gpu_memory_grows_in_blocks(plain, held, status):
    evidence = tried(plain, held=lambda n: 1926 + held(n))
    on_the_gpu = holding(evidence, gpu_memory_bytes=lambda now: now.memory_bytes, memory_bytes=lambda _: GIB)
    assert memory_growth.judge(on_the_gpu).status == status


@pytest.mark.parametrize(("plain", "admits_it"), [(80, True), (320, False)])
def test_a_pass_on_few_requests_says_what_gpu_leak_it_could_not_see(plain, admits_it):
    evidence = holding(tried(plain, held=lambda _: 1926), gpu_memory_bytes=lambda now: now.memory_bytes)
    trial = memory_growth.judge(evidence)
    assert (trial.status, "less than a block in 80 requests" in trial.message) == ("pass", admits_it)


@pytest.mark.parametrize(("mib", "repeat_s", "status"), [(1, 0.01, "not_run"), (3, 0.01, "fail"), (1, 1, "fail")])
def test_growth_that_a_cache_of_answers_explains_is_not_called_a_leak(mib, repeat_s, status):
    assert memory_growth.judge(tried(500, held=lambda n: 400 + mib * n, repeat_s=repeat_s)).status == status


@pytest.mark.parametrize(
    ("plain", "entries", "gate_mib", "status"),
    [
        pytest.param(40, 128, 8000, "not_run", id="a cache that is filling"),
        pytest.param(120, 128, 8000, "pass", id="the same, later"),
        pytest.param(120, 9999, 8000, "fail", id="too much for a cache"),
        pytest.param(150, 200, 8000, "not_run", id="a large cache that has just filled"),
        pytest.param(40, 9999, 800, "fail", id="most of the room is gone"),
    ],
)
def test_growth_fails_only_once_it_has_outlasted_a_list_of_the_latest_requests(plain, entries, gate_mib, status):
    evidence = tried(plain, held=lambda n: 400 + 3 * min(n, entries), gates={"max_server_memory": gate_mib * MIB})
    trial = memory_growth.judge(evidence)
    assert (trial.status, memory_growth.may_be_filling(evidence)) == (status, status == "not_run")
    assert ("load.soak_s of " in trial.message) == (status == "not_run")


def repeated(evidence, added_mib):
    """The same, and then one text again and again, after each of which the server holds so much more than before."""
    last = evidence.rows[-1]
    levels = (int(last.holdings.memory_bytes + mib * MIB) for mib in added_mib)
    again = [last.model_copy(update={"role": "same_text", "holdings": Holdings(memory_bytes=each)}) for each in levels]
    return dataclasses.replace(evidence, rows=[*evidence.rows, *again])


@pytest.mark.parametrize(
    ("repeats", "added", "status"),
    [
        pytest.param(12, lambda n: 0, "not_run", id="a cache"),
        pytest.param(12, lambda n: 0.3 * n, "not_run", id="a cache, and an allocator that settles"),
        pytest.param(12, lambda n: 30 * (n > 4), "not_run", id="a cache, and an arena's jump"),
        pytest.param(12, lambda n: 20 * (n % 3 != 1), "not_run", id="a cache, and memory that comes and goes"),
        pytest.param(12, lambda n: 1.5 * n, "fail", id="a leak beside a cache"),
        pytest.param(7, lambda n: 3 * n, "fail", id="a leak"),
        pytest.param(12, lambda n: 3 * n - 40, "fail", id="a leak, just after a collection"),
        pytest.param(60, lambda n: 64 * (n // 20), "fail", id="a leak that comes in blocks"),
        pytest.param(3, lambda n: 0, "fail", id="too few to tell"),
    ],
)
def test_growth_of_any_size_may_be_a_cache_if_a_repeated_text_adds_nothing(repeats, added, status):
    evidence = repeated(tried(400, held=lambda n: 400 + 3 * n), map(added, range(1, repeats + 1)))
    assert memory_growth.judge(evidence).status == status
    assert known_cache(evidence).explains(memory_growth.growths(evidence)[0], 1000, 10_000) == (status == "not_run")


@pytest.mark.parametrize(
    ("what", "mib", "is_explained"), [("memory", 0.3, True), ("memory", 15, False), ("GPU memory", 0.3, False)]
)
def test_a_small_cache_excuses_no_other_growth_in_a_soak(what, mib, is_explained):
    cache = known_cache(repeated(tried(40, held=lambda n: 400 + 0.1 * n), [0] * 12))
    growth = memory_growth.Growth(what, [mib * MIB] * 40, held=GIB, room=GIB, limit="")
    assert cache.explains(growth, 1000, 10_000) == is_explained


def test_the_requests_that_were_served_count_towards_the_need():
    evidence = tried(139, held=lambda n: 400 + n, gates={"max_server_memory": 700 * MIB}, service={"requests": 250})
    assert memory_growth.judge(evidence).status == "pass"


@pytest.mark.parametrize(
    ("requests", "levelled_off", "status"),
    [(900, "memory", "pass"), (50, "memory", "fail"), (900, "open files", "fail")],
)
def test_a_long_soak_shows_that_growth_was_a_cache_filling(requests, levelled_off, status):
    soak = PhaseResult.model_construct(requests=requests, measured_s=60, levelled_off=[levelled_off])
    assert memory_growth.judge(dataclasses.replace(tried(140, held=lambda n: 3 * n + 9), soak=soak)).status == status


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


def fed_for(evidence, **timings):
    cases, rows = ([row.model_copy(update=timings) for row in each] for each in (evidence.cases, evidence.rows))
    return dataclasses.replace(evidence, cases=cases, rows=rows)


def test_feeding_the_words_hides_no_slowdown():
    assert slowdown.judge(fed_for(tried(48, took=lambda n: 1.2 + 0.4 * (n > 50)), last_word_ms=1000)).status == "fail"


@pytest.mark.parametrize(("total_s", "fed_s", "status"), [(5.4, 2, "fail"), (2.3, 2, "pass"), (8.3, 8, "pass")])
def test_feeding_the_words_hides_no_speech_that_falls_behind(total_s, fed_s, status):
    evidence = fed_for(tried(3, took=lambda n: total_s), last_word_ms=1000 * fed_s, ttfa_ms=500)
    assert real_time.judge(evidence).status == status


def slowdown_in(most_s, took, cases):
    """The trial's status and its requests, where it sends them as the supervisor does."""
    for plain in range(6, 200, 2):
        evidence = tried(plain, took=took, cases=cases)
        spent_s = sum(row.total_s for row in evidence.rows)
        is_unclear = 3 * spent_s < most_s and slowdown.is_unclear(evidence)
        if not (is_unclear or (spent_s < most_s and slowdown.needs_patience(evidence))):
            break
    return slowdown.judge(evidence).status, plain


@pytest.mark.parametrize(("cases", "most_s"), [(4, 180), (10, 180), (60, 450)])
@pytest.mark.parametrize(("usual_s", "status"), [(1, "fail"), (2, "fail"), (10, "not_run")])
def test_a_slow_server_cannot_hide_20_ms_more_for_each_request(cases, most_s, usual_s, status):
    assert slowdown_in(most_s, lambda n: usual_s * (1 + noisy(0.05)(n)) + 0.02 * n, cases)[0] == status


@pytest.mark.parametrize(
    ("took", "cases", "most_requests"),
    [
        pytest.param(lambda n: 1.5 + noisy(0.1)(n), 6, 14, id="steady"),
        pytest.param(lambda n: 3 + noisy(0.6)(n), 6, 50, id="never twice as long"),
        pytest.param(lambda n: 1.5 + 0.6 * (n > 10) + noisy(0.1)(n), 6, 40, id="a host that slows once"),
        pytest.param(lambda n: 5 + min(1, n / 20) + noisy(0.2)(n), 60, 40, id="a laptop that warms up"),
    ],
)
def test_a_slow_server_that_is_sound_passes_soon(took, cases, most_requests):
    status, requests = slowdown_in(450, took, cases)
    assert (status, requests <= most_requests) == ("pass", True), requests


def test_growth_that_has_just_stopped_is_told_from_growth_that_goes_on():
    full, filling = (memory_growth.growths(tried(100, held=lambda n, k=k: 3 * min(n + 1, k)))[0] for k in (150, 999))
    assert (full.is_leak(10_000), full.has_paused, filling.has_paused) == (True, True, False)


def test_a_cache_that_was_filled_before_the_run_flatters_nothing_and_fakes_no_slowdown():
    evidence = tried(20, took=lambda n: 0.01 if n < 61 else 5, repeat_s=0.01)
    assert len(cached_cases(evidence)) == 60
    assert (real_time.judge(evidence).status, slowdown.judge(evidence).status) == ("fail", "pass")


@pytest.mark.parametrize(("share", "status"), [(1, "pass"), (0.6, "fail")])
@pytest.mark.parametrize(
    "texts",
    [
        pytest.param({'<speak><prosody rate="medium">Twenty letters, said</prosody></speak>': 1}, id="markup"),
        pytest.param({"Twenty letters, said": 1, "Pay $2,905.16 by 4/7.": 4}, id="numbers"),
    ],
)
def test_a_long_text_is_held_to_the_pace_of_plain_words(texts, share, status):
    """Plain words take a second for twenty characters."""
    evidence = tried(1, cases=len(texts), service={"text_characters": 2000})
    corpus = [case.model_copy(update={"text": text}) for case, text in zip(evidence.corpus, texts, strict=True)]
    warm = [row.model_copy(update={"audio_s": s}) for row, s in zip(evidence.warm, texts.values(), strict=True)]
    long = evidence.rows[0].model_copy(update={"role": "long", "text_characters": 2000, "audio_s": 100 * share})
    assert long_text.judge(Tried(evidence.arm, corpus, [warm[0], *warm], [long])).status == status


def test_a_model_that_repeats_itself_exactly_has_no_cache():
    assert cached_cases(tried(10, took=lambda n: 9 if n == 0 else 1, repeat_s=1)) == []


@pytest.mark.parametrize(
    ("changes", "is_odd"),
    [
        pytest.param({}, False, id="Piper"),
        pytest.param({"to_own": 8.5, "among_own": 8}, False, id="a model that varies widely"),
        pytest.param({"to_own": 5, "among_own": 0}, False, id="a seed that batching upsets"),
        pytest.param({"to_own": 5, "among_own": 0, "foreignness": 1.4}, False, id="such a seed, by chance"),
        pytest.param({"foreignness": 1.4}, True, id="a moment of it is another's"),
        pytest.param({"to_own": 8.5}, True, id="half of it is another's"),
        pytest.param({"audio_s": 7.5}, True, id="another's follows it"),
    ],
)
def test_an_answer_is_odd_only_beyond_the_models_own_variety(changes, is_odd):
    usual = {"audio_s": 4, "alone_s": [3.9, 4.2], "to_own": 3.8, "among_own": 3.9, "to_others": 10, "between_texts": 10}
    assert overlap.is_odd(OverlapCheck(trial="overlap", case_id="case-1", **usual | changes)) is is_odd
