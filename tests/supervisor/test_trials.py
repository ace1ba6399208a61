"""Servers whose clips are good, tried as services. The rules' own edges are in tests/assessment/test_trial_rules.py."""

import pytest
from simulator.driver import rows_of, step
from simulator.forgery import sign_again
from simulator.listeners import ANY_HOST_GATES
from simulator.sound import wav
from simulator.speakers import ANNA, CARL, babble, pcm

pytestmark = pytest.mark.long

TEXTS = [
    "Please leave the parcel beside the green door.",
    "Our train stops at every village along the coast.",
    "Nobody expected such heavy snow in early spring.",
    "She painted the kitchen while her brother cooked, and then they both walked down to watch the fishing boats.",
]
NO_LISTENING = {"min_cases": 1, "max_error_percent": "off", "require_cleared_flags": False}
SPEAK = step("speak")


def run(sim, *steps, body=None, code=0, texts=TEXTS, **tables):
    """A run with trials, against a server that does `steps` for every request. Returns its assessment."""
    (sim.folder / "texts.txt").write_text("\n".join(texts))
    sim.host(trials=True)
    sim.script("every", *steps)
    result = sim.run(corpus="texts.txt", request={"body": body or {}}, promotion=NO_LISTENING, **tables)
    assert result.code == code, result
    assert "trial: real_time" in result.stderr
    return result.json


def statuses(assessment):
    return {name: trial["status"] for name, trial in assessment["trials"].items()}


def assert_fails_only(assessment, name, words):
    """A server that mixes up overlapping requests may also hand on the audio of a dropped one."""
    failed = {each for each, status in statuses(assessment).items() if status == "fail"}
    assert failed - ({"interrupt"} if name == "overlap" else set()) == {name}, assessment["trials"]
    assert (assessment["outcome"], assessment["promotion"]["status"]) == ("complete", "rejected")
    blockers = assessment["promotion"]["blockers"]
    assert len(blockers) == len(failed)
    assert blockers[0].startswith(f"the {name} trial failed: ")
    assert words in blockers[0]


def test_a_sound_server_passes_every_trial_and_is_promotable(sim):
    del sim.env["CAMPAIGN_HOST_PROBE"]
    refusal = step("unless", body={"voice": "anna"}, steps=[step("answer", status=400, text="no such voice")])
    service = {"listeners": 3, "text_characters": 600, "max_interrupt_ms": 5000, "idle_s": 0.1}
    body = {"voice": "anna", "speed": 1.2, "response_format": "wav"}
    assessment = run(sim, refusal, SPEAK, body=body, service=service, gates=ANY_HOST_GATES)

    assert set(statuses(assessment).values()) == {"pass"}, assessment["trials"]
    assert assessment["promotion"]["status"] == "promotable"
    assert assessment["performance"]["warm"]["rtf"]["n"] == len(TEXTS)
    assert [request["body"]["input"] for request in sim.requests[:5]] == [TEXTS[0], *TEXTS]
    assert not {request["body"]["input"] for request in sim.requests[5:]} & set(TEXTS)
    assert {row["source"] for row in rows_of(sim.latest / "samples.jsonl")} == {
        "overlap",
        "interrupt",
        "long_text",
        "idle",
    }
    assert sim.cli("verify", sim.latest).code == 0
    for command in (["show"], ["report", "--format", "markdown"]):
        assert "each got their own speech" in " ".join(sim.cli(*command, sim.latest).stdout.split())
    sim.cli("report", sim.latest, "--output", "report.html")
    assert "each got their own speech" in (sim.folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("shares", "words"),
    [
        ("buffer", "another request's"),
        ("swap", "another request's"),
        ("splice", "overlapping"),
        ("chunk", "overlapping"),
    ],
)
def test_overlapping_requests_must_get_their_own_speech(sim, shares, words):
    assert_fails_only(run(sim, step("speak", shares=shares, takes_s=0.1)), "overlap", words)


def test_answers_that_agree_by_chance_do_not_make_the_next_one_odd(sim):
    """Each text is spoken slowly the first time and the fifth, so its first three answers alone are unlike it."""
    trial = run(sim, step("speak_slowly_at", turns=[1, 5]))["trials"]["overlap"]
    checks = [row for row in rows_of(sim.latest / "trials.jsonl") if row["event"] == "likeness"]
    assert (trial["status"], {len(check["alone_s"]) for check in checks}) == ("pass", {4}), trial


@pytest.mark.parametrize("shares", ["buffer", "swap", "splice", "chunk"])
def test_a_cache_that_keeps_a_spoilt_answer_does_not_hide_it(sim, shares):
    assert_fails_only(run(sim, step("speak", shares=shares, takes_s=0.2, caches=True)), "overlap", "overlapping")


def test_a_sound_cache_passes_and_does_not_flatter_the_first_case(sim):
    assessment = run(sim, step("speak", takes_s=0.2, caches=True))

    assert statuses(assessment)["overlap"] == "pass", assessment["trials"]
    performance = assessment["performance"]
    assert (len(performance["cached_cases"]), performance["coverage"]) == (1, "3 of 4")
    assert "a cache answered" in sim.cli("show", sim.latest).stdout


def test_a_server_that_takes_only_ssml_is_sent_nothing_else(sim):
    opening = '<speak version="1.1" xmlns="http://www.w3.org/2001/10/synthesis" xml:lang="en-US">'
    texts, steps = [f"{opening}{text}</speak>" for text in TEXTS], (step("speak", takes_s=0.2, caches=True),)
    trials = run(sim, step("demand_ssml"), *steps, texts=texts, service={"text_characters": 200})["trials"]
    assert {trials[name]["status"] for name in ("overlap", "interrupt", "long_text")} == {"pass"}, trials


def test_a_clean_busy_is_fine_unless_listeners_are_needed(sim):
    steps = step("work", per_character_s=0.002, refuses=True), SPEAK
    relaxed = run(sim, *steps)
    assert "fail" not in statuses(relaxed).values(), relaxed["trials"]
    assert relaxed["trials"]["overlap"]["figures"]["refused"] > 0
    assert_fails_only(run(sim, *steps, service={"listeners": 2}), "overlap", "HTTP 503")


def test_a_trial_that_kills_the_server_rejects_and_the_run_is_still_complete(sim, monkeypatch):
    assessment = run(sim, step("when_overlapping", steps=[step("exit", code=9)]), SPEAK)

    assert_fails_only(assessment, "overlap", "9")
    assert statuses(assessment)["interrupt"] == "not_run"
    assert sim.cli("verify", sim.latest).code == 0

    monkeypatch.setenv("CAMPAIGN_HOME", str(sim.home))
    sign_again(sim.latest, lambda forged: forged["trials"]["overlap"].update(status="pass"))
    assert "trials" in sim.cli("verify", sim.latest, "--json").json["verdict"]["detail"]


def test_with_one_listener_nothing_overlaps(sim):
    assessment = run(sim, step("when_overlapping", steps=[step("exit")], takes_s=0.01), SPEAK, service={"listeners": 1})

    assert "fail" not in statuses(assessment).values()
    assert {"overlap", "interrupt"} <= {entry.partition(":")[0] for entry in assessment["promotion"]["not_judged"]}


def test_a_breach_during_a_trial_is_a_breach(sim):
    breach = step("when_overlapping", steps=[step("host", free_percentage=10), step("hang")])
    assessment = run(sim, breach, code=3)

    assert assessment["outcome_reason"].endswith("in the overlap trial")
    assert statuses(assessment)["overlap"] == "not_run"


def test_a_slowdown_is_not_followed_until_a_leak_breaches(sim):
    steps = step("allocate", mib=15, step_mib=15), step("slow_down", each_s=0.02), SPEAK
    assert statuses(run(sim, *steps, gates={"max_server_memory": "400MiB"}))["memory_growth"] == "fail"


def test_a_leak_of_memory_is_measured_and_not_fed_to_its_gate(sim):
    speak = step("speak", takes_s=0.3)  # so that the time to find fresh memory is no slowdown
    assessment = run(sim, step("allocate", mib=15, step_mib=15), speak, gates={"max_server_memory": "500MiB"})

    assert_fails_only(assessment, "memory_growth", "the server memory gate")
    figures = assessment["trials"]["memory_growth"]["figures"]
    assert figures["bytes_per_request"] == pytest.approx(15 * 2**20, rel=0.05)
    assert 0 < figures["requests_left"] < 8


def test_a_leak_of_open_files(sim):
    limited = ["sh", "-c", 'ulimit -n 500 && exec "$@"', "sh", *sim.server_command()]
    assessment = run(sim, step("leak_files", count=10), SPEAK, server={"command": limited})
    assert_fails_only(assessment, "memory_growth", "open files grew by 10 a request")


def test_repeats_for_a_cache_do_not_feed_a_leak_of_open_files_to_its_limit(sim):
    limited = ["sh", "-c", 'ulimit -n 200 && exec "$@"', "sh", *sim.server_command()]
    steps = step("leak_files", count=10), step("keep_for_each_text", mib=1), SPEAK
    assert_fails_only(run(sim, *steps, server={"command": limited}), "memory_growth", "open files grew by 10 a request")


def test_a_cache_is_given_most_of_the_room_to_fill(sim):
    steps = step("fill_cache", mib=3, entries=45), step("answer", seconds=0.5)
    assessment = run(sim, *steps, gates={"max_server_memory": "210MiB"}, service={"listeners": 1})
    trial = assessment["trials"]["memory_growth"]
    assert (trial["status"], 45 < trial["figures"]["requests"] < 150) == ("pass", True), trial


def test_what_is_kept_only_for_new_texts_is_not_rejected_however_much_it_is(sim):
    gates, service = {"max_server_memory": "500MiB"}, {"listeners": 1}
    assessment = run(sim, step("keep_for_each_text", mib=5), step("answer", seconds=0.5), gates=gates, service=service)

    trial = assessment["trials"]["memory_growth"]
    assert (trial["status"], assessment["promotion"]["status"]) == ("not_run", "pending"), trial
    assert "a cache that is still filling" in trial["message"]
    assert trial["figures"]["requests"] > 2 * trial["figures"]["requests_left"]
    assert sim.cli("verify", sim.latest).code == 0


def test_a_cache_that_fills_near_its_gate_gets_every_trial_and_is_cleared_by_a_soak(sim):
    steps = step("fill_cache", mib=3, entries=70), SPEAK
    assessment = run(sim, *steps, gates={"max_server_memory": "260MiB"}, load={"soak_s": 10})
    assert not {"fail", "not_run"} & set(statuses(assessment).values()), assessment["trials"]
    assert "levelled off in the soak" in assessment["trials"]["memory_growth"]["message"]


def test_a_hiccup_in_the_leak_trial_does_not_leave_the_slowdown_open(sim):
    """The two steps share a count, so the cache fills for 16 requests, and the 21st is slow."""
    hiccup = step("after_requests", count=41, every=41, steps=[step("sleep", seconds=3)])
    assessment = run(sim, step("fill_cache", mib=3, entries=32), hiccup, SPEAK, service={"listeners": 1})
    assert statuses(assessment)["slowdown"] == "pass", assessment["trials"]


def test_a_server_that_slows_with_use(sim):
    assessment = run(sim, step("slow_down", each_s=0.006), SPEAK, service={"listeners": 1})
    assert_fails_only(assessment, "slowdown", "still slowing")


@pytest.mark.parametrize(
    ("other_cores", "service", "status"),
    [(0, {}, "fail"), (1.8, {}, "not_run"), (0, {"real_time": False}, "not_applicable")],
)
def test_speech_that_comes_slower_than_it_plays(sim, other_cores, service, status):
    sim.host(other_cores=other_cores)
    assessment = run(sim, step("sleep", seconds=0.06), step("answer", seconds=0.05), service=service | {"listeners": 1})

    assert statuses(assessment)["real_time"] == status
    assert (assessment["promotion"]["status"] == "rejected") == (status == "fail")
    assert any("the host was busy" in blocker for blocker in assessment["promotion"]["blockers"]) == bool(other_cores)


def test_a_server_that_fails_once_the_cases_are_over(sim):
    for moment in ("cold", 1, 2, 3, 4):
        sim.script(moment, SPEAK)
    assert_fails_only(run(sim, step("answer", status=500, text="worn out")), "real_time", "HTTP 500: worn out")


def test_ignored_fields(sim):
    assessment = run(sim, step("speak", heeds_speed=False), body={"speed": 2.0, "response_format": "mp3"})
    assert_fails_only(assessment, "fields", "speed is ignored")
    assert "response_format asks for mp3, and wav came" in assessment["trials"]["fields"]["message"]


@pytest.mark.parametrize(("voice", "default", "flags"), [("anna", ANNA, 1), ("anna", CARL, 0), (7, ANNA, 1)])
def test_a_voice_that_may_be_the_default_goes_to_a_listener(sim, voice, default, flags):
    for seed, (name, speaker) in enumerate({"named": ANNA, "default": default}.items()):
        (sim.stage / name).write_bytes(wav(pcm(babble(speaker, 6, seed=seed)), 16_000))
    named = step("when", body={"voice": voice}, steps=[step("play", path=str(sim.stage / "named"))])
    other = step("unless", body={"voice": voice}, steps=[step("play", path=str(sim.stage / "default"))])
    assessment = run(sim, named, other, body={"voice": voice}, service={"listeners": 1})

    flagged = assessment["independent_quality"]["flagged_cases"]
    assert [reason["kind"] for case in flagged for reason in case["reasons"]].count("voice_unconfirmed") == flags
    assert assessment["trials"]["fields"]["figures"]["unconfirmed_voices"] == flags


@pytest.mark.parametrize(("stops", "status"), [(False, "fail"), (True, "pass")])
def test_a_dropped_request_must_not_hold_up_the_next(sim, stops, status):
    sim.script("cold", SPEAK)
    work = step("work", per_character_s=0.001, stops_when_dropped=stops)
    long = step("when_longer", characters=200, steps=[step("work", per_character_s=0.005, stops_when_dropped=stops)])
    service = {"max_interrupt_ms": 1000, "text_characters": 700, "listeners": 1}
    assert statuses(run(sim, long, work, SPEAK, service=service))["interrupt"] == status


def test_the_next_request_must_not_get_a_dropped_ones_audio(sim):
    service = {"max_interrupt_ms": 5000, "listeners": 1}
    assessment = run(sim, step("speak_until_any_drop", keeps_its_text=True), service=service)
    assert_fails_only(assessment, "interrupt", "far too long")


def test_the_next_request_must_not_be_dropped_too(sim):
    service = {"max_interrupt_ms": 5000, "listeners": 1}
    assert_fails_only(run(sim, step("speak_until_any_drop"), service=service), "interrupt", "far too short")


def test_a_request_that_is_answered_before_its_drop_is_dropped_sooner(sim):
    sim.script("cold", SPEAK)
    for position, text in enumerate(TEXTS, 1):  # the cases promise a slower server than the trial finds
        sim.script(position, step("sleep", seconds=5 if text == TEXTS[-1] else 0), SPEAK)
    service = {"max_interrupt_ms": 5000, "listeners": 1}
    assessment = run(sim, step("speak_until_any_drop"), service=service, playout={"max_p95_audible_ttfa_ms": 60_000})
    assert "far too short" in assessment["trials"]["interrupt"]["message"]


def test_a_stream_is_dropped_though_every_case_came_in_one_piece(sim):
    stream = step("stream_until_dropped", characters=len(TEXTS[-1]))
    run(sim, stream, step("speak", takes_s=0.1), service={"text_characters": 2000, "listeners": 2})
    dropped = [row for row in rows_of(sim.latest / "trials.jsonl") if row.get("role") == "dropped"]
    assert [row["failure"] and row["failure"]["kind"] for row in dropped] == ["aborted"]


def test_a_command_that_writes_a_file_is_dropped_too(sim):
    sim.host(trials=True)
    sim.script("every", step("when_longer", characters=100, steps=[step("sleep", seconds=2)]))
    server = {"command": [*sim.server_command("once"), "{text}", "{output}"]}
    service = {"text_characters": 200, "listeners": 1, "max_interrupt_ms": 60_000, "real_time": False}
    trials = sim.run(server=server, request={"protocol": "command"}, service=service).json["trials"]
    assert "a dropped request delayed the next" in trials["interrupt"]["message"]


def test_a_long_text_that_is_cut_short(sim):
    assessment = run(sim, step("speak", most_characters=350), service={"text_characters": 1000})
    assert_fails_only(assessment, "long_text", "words were lost")


def test_a_model_that_unloads_when_idle(sim):
    unloading = step("unload_when_idle", after_s=1.4, loads_in_s=1.1)
    service, playout = {"idle_s": 1.5, "listeners": 1}, {"max_p95_audible_ttfa_ms": 1000}
    assert_fails_only(run(sim, unloading, SPEAK, service=service, playout=playout), "idle", "after 1.5 s unused")


def test_a_run_without_trials_is_pending_and_says_so(sim):
    promotion = sim.run().json["promotion"]
    assert "service: the trials were not run" in promotion["not_judged"]
    assert any(blocker.startswith("the trials were not run") for blocker in promotion["blockers"])
