"""Whole runs against the simulator: the outcomes, and what each leaves behind."""

import hashlib
import json
import socket
import wave

import pytest
from simulator.driver import free_port, rows_of, step
from simulator.host import MIB

BREACH = [step("host", grow_swap_mib=513), step("hang")]


def gates(assessment):
    return {gate["name"]: gate["status"] for gate in assessment["resource_gate"]["gates"]}


def failures(assessment):
    return [(c["request_id"], c["case_id"], c["failure"]["kind"]) for c in assessment["tts"]["failed_warm_cases"]]


def test_a_complete_run(sim):
    result = sim.run(cases=None, request={"body": {"voice": "a"}})
    assessment = result.json

    assert (result.code, assessment["outcome"], assessment["schema"]) == (0, "complete", "campaign.tts-assessment/v1")
    assert assessment == sim.assessment
    assert (assessment["tts"]["successful_warm_cases"], assessment["tts"]["source_pcm_sample_rate"]) == (60, 24_000)
    assert gates(assessment) == {"max_swap_growth": "pass", "min_free_percent": "pass", "max_server_memory": "off"}
    gate = assessment["resource_gate"]
    assert (gate["pass"], gate["stop_reason"], gate["managed_down_exit_code"]) == (True, None, 0)
    assert (gate["baseline_swap_used_bytes"], gate["startup_transient_peaks_observed"]) == (10_240 * MIB, True)
    assert (assessment["promotion"]["status"], assessment["promotion"]["promotable"]) == ("pending", False)
    assert any("stand-in probe" in blocker for blocker in assessment["promotion"]["blockers"])
    assert assessment["server"]["listener"] == "ours"
    assert assessment["bounded_remedy_observation"] is None

    texts = [case["text"] for case in rows_of(sim.latest / "corpus.jsonl")]
    assert [request["body"] for request in sim.requests] == [{"voice": "a", "input": t} for t in [texts[0], *texts]]
    assert {request["path"] for request in sim.requests} == {"/v1/audio/speech"}

    performance = assessment["performance"]
    ordered = sorted(row["total_s"] for row in rows_of(sim.latest / "cases.jsonl")[1:])
    assert performance["warm"]["total_s"] == {"n": 60, "median": ordered[29], "p95": ordered[56], "max": ordered[59]}
    assert len(performance["by_category"]) == 10
    assert performance["by_category"]["negation"]["rtf"].keys() == {"n", "median", "max"}
    assert sim.cli("verify", "latest").code == 0


def test_audio_is_kept_as_received_and_as_16_khz(sim):
    sim.run(cases=1)
    cold, warm = rows_of(sim.latest / "cases.jsonl")

    assert (cold["request_id"], cold["phase"], warm["request_id"]) == ("request-0001", "cold", "request-0002")
    assert (warm["audio_s"], warm["rtf"]) == (0.25, warm["total_s"] / 0.25)
    assert sum(chunk["samples"] for chunk in warm["chunks"]) == 6000
    assert (warm["text_characters"], warm["server_memory_bytes"] > MIB) == (len("Text number 1."), True)
    for key, expected in (("source_audio", (1, 2, 24_000, 6000)), ("canonical_audio", (1, 2, 16_000, 4000))):
        path = sim.latest / warm[key]["file"]
        assert hashlib.sha256(path.read_bytes()).hexdigest() == warm[key]["sha256"]
        with wave.open(str(path)) as audio:
            assert audio.getparams()[:4] == expected


def test_a_breach_during_case_57(sim):
    sim.script(57, step("head"), step("send", body="streamed_wav"), step("sleep", seconds=0.3), *BREACH)
    remedy = {"field": "max_tokens", "values": [1024, 512, 256]}
    result = sim.run(cases=None, request={"body": {"max_tokens": 1024}}, remedy=remedy)
    assessment, gate = result.json, result.json["resource_gate"]

    assert (result.code, assessment["outcome"]) == (3, "incomplete-resource")
    assert assessment["schema"] == "campaign.tts-incomplete-resource-assessment/v1"
    assert assessment["tts"]["successful_warm_cases"] == 56
    assert failures(assessment) == [
        ("request-0058", "long-form-03", "aborted"),
        ("request-0059", "long-form-04", "not_run"),
        ("request-0060", "long-form-05", "not_run"),
        ("request-0061", "long-form-06", "not_run"),
    ]
    assert len(sim.requests) == 58
    assert (gate["pass"], gate["stop_reason"]) == (False, "swap_growth_above_512MiB")
    assert (gate["max_observed_host_swap_growth_bytes"], gate["server_exit_code"]) == (513 * MIB, -9)
    assert (gate["breach"]["phase"], gate["breach"]["case_id"]) == ("warm", "long-form-03")
    assert gate["extremum_at"] == gate["breach"]["at"]
    assert gate["breach"]["at"] in [row["at"] for row in rows_of(sim.latest / "resource-trace.jsonl")]
    assert gate["all_host_swap_growth_attributed_to_arm"] is False
    assert any("other programs may have contributed" in note for note in assessment["limitations"])
    assert assessment["performance"]["coverage"] == "56 of 60"
    assert assessment["promotion"]["status"] == "rejected"
    assert assessment["promotion"]["model_family_permanently_rejected"] is False
    proposal = assessment["bounded_remedy_observation"]
    assert (proposal["current_explicit_value"], proposal["possible_lower_explicit_value"]) == (1024, 512)
    assert proposal["status"] == "proposal_only_not_run_or_proven"
    assert (sim.latest / "audio/request-0058.source.wav").read_bytes().startswith(b"RIFF")
    assert sim.cli("verify", "latest").code == 0


@pytest.mark.parametrize(
    "answer",
    [
        pytest.param([step("hang_up")], id="the error arrives before the guard's news"),
        pytest.param([step("exit", code=1)], id="the server dies as the gate is breached"),
        pytest.param([step("head", framing="close"), step("send", body="streamed_wav"), step("hang")], id="no framing"),
        pytest.param([step("answer", status=502, text="Bad Gateway")], id="a proxy reports it"),
    ],
)
def test_our_own_kill_is_never_the_servers_fault(sim, answer):
    sim.script(2, step("host", grow_swap_mib=513), *answer)
    result = sim.run()

    assert result.code == 3
    assert failures(result.json) == [("request-0003", "case-2", "aborted"), ("request-0004", "case-3", "not_run")]
    assert len(sim.requests) == 3


def test_a_reading_at_the_limit_is_no_breach(sim):
    sim.script(1, step("host", grow_swap_mib=512, free_percentage=15))
    result = sim.run()
    assert (result.code, result.json["resource_gate"]["max_observed_host_swap_growth_bytes"]) == (0, 512 * MIB)


def test_the_free_memory_gate(sim):
    sim.script("cold", step("host", free_percentage=14.9), step("hang"))
    assessment = sim.run().json
    assert assessment["resource_gate"]["stop_reason"] == "free_memory_below_15_percent"
    assert assessment["tts"]["cold_failure"]["kind"] == "aborted"
    assert [kind for *_, kind in failures(assessment)] == ["not_run"] * 3


def test_the_server_memory_gate_counts_workers(sim):
    sim.script(2, step("worker", steps=[step("allocate", mib=400)]), step("hang"))
    result = sim.run(gates={"max_server_memory": "300MiB"})
    assert (result.code, result.json["resource_gate"]["stop_reason"]) == (3, "server_memory_above_300MiB")


def test_a_breach_while_loading_proposes_no_request_field(sim):
    sim.script("startup", *BREACH)
    assessment = sim.run(remedy={"field": "max_tokens", "values": [512]}).json
    proposal = assessment["bounded_remedy_observation"]

    assert (assessment["outcome"], assessment["resource_gate"]["breach"]["phase"]) == ("incomplete-resource", "startup")
    assert (proposal["supported_existing_http_field"], proposal["possible_lower_explicit_value"]) == (None, None)
    assert "before the first request" in proposal["reason"]
    assert sim.requests == []


def test_a_breach_during_teardown_still_counts(sim):
    sim.script("term", *BREACH)
    result = sim.run()
    assert (result.code, result.json["resource_gate"]["breach"]["phase"]) == (3, "teardown")
    assert result.json["tts"]["successful_warm_cases"] == 3


@pytest.mark.parametrize(("room_mib", "status"), [(0, "not_applicable"), (512, "not_applicable"), (None, "pass")])
def test_swap_that_cannot_grow_past_the_limit_is_no_pass(sim, room_mib, status):
    sim.host(swap_room_mib=room_mib)
    result = sim.run(gates={"min_free_percent": "off"})

    assert gates(result.json)["max_swap_growth"] == status
    assert result.json["resource_gate"]["pass"] is (True if status == "pass" else None)
    assert ("not_applicable" in result.stderr) == (status == "not_applicable")


def test_a_rise_that_net_growth_hid_blocks_promotion(sim):
    sim.script(1, step("host", grow_swap_mib=-900))
    sim.script(2, step("host", grow_swap_mib=800))
    result = sim.run()
    gate = result.json["resource_gate"]

    assert (result.code, gate["max_observed_host_swap_growth_bytes"]) == (0, 0)
    assert gate["max_observed_host_swap_rise_bytes"] == 800 * MIB
    assert "swap rose by 800 MiB" in result.json["promotion"]["blockers"][0]


def test_a_server_that_exits_early_shows_the_end_of_its_log(sim):
    sim.script("startup", step("say", text="no model \x1b]0;owned\x07 [bold]here"), step("exit", code=7))
    result = sim.cli("run", sim.arm())

    assert (result.code, sim.assessment["outcome_reason"]) == (4, "the server exited with status 7")
    assert "no model \\x1b]0;owned\\x07 [bold]here" in result.stdout
    assert "\x1b" not in result.stdout + result.stderr
    assert sim.assessment["promotion"]["status"] == "pending"


def test_a_server_that_never_gets_ready(sim):
    sim.script("startup", step("readiness", status=503))
    result = sim.run(server={"ready_path": "/health", "ready_timeout_s": 4})
    assert (result.code, sim.requests) == (4, [])
    assert "GET /health gave HTTP 503" in result.json["outcome_reason"]


def test_a_failed_cold_request_ends_the_run(sim):
    sim.script("cold", step("answer", status=404, text="unknown model"))
    result = sim.run()
    assert (result.code, len(sim.requests)) == (4, 1)
    assert result.json["outcome_reason"] == "the cold request failed: HTTP 404: unknown model"


@pytest.mark.parametrize(
    "death", [[step("exit", code=1)], [step("stop_listening"), step("sleep", seconds=1), step("hang_up")]]
)
def test_a_server_that_dies_is_rejected_and_sent_no_more(sim, death):
    sim.script(2, *death)
    result = sim.run()

    assert (result.code, result.json["promotion"]["status"]) == (4, "rejected")
    assert [kind for *_, kind in failures(result.json)] == ["transport_error", "not_run"]
    assert len(rows_of(sim.latest / "cases.jsonl")) == 3


def test_nothing_is_sent_to_a_listener_that_is_not_ours(sim):
    port = free_port()
    waits = {"command": ["sh", "-c", f"touch {sim.stage}/launched; sleep 100"], "port": port, "ready_path": "/health"}
    run = sim.start("run", sim.arm(server=waits), "--json")
    sim.reached("launched")
    stranger = sim.spawn(sim.server_command(port))
    result = sim.finish(run)

    assert result.code == 4
    assert "a process that we did not start" in result.json["outcome_reason"]
    assert (sim.requests, (sim.stage / "gets").exists(), stranger.poll()) == ([], False, None)


def test_one_run_at_a_time(sim):
    sim.script(1, step("mark", name="busy"), step("wait_for", name="go"))
    first = sim.start("run", sim.arm())
    sim.reached("busy")
    second, listed = sim.cli("run", sim.arm()), sim.cli("list", "--json")
    (sim.stage / "go").touch()

    assert (second.code, "another run holds the lock" in second.stderr) == (2, True)
    assert [run["state"] for run in listed.json] == ["running"]
    assert sim.finish(first).code == 0


def test_a_host_already_beyond_a_gate_makes_no_run(sim):
    sim.host(free_percentage=9)
    result = sim.run()
    assert (result.code, result.stdout, sim.runs.exists()) == (2, "", False)
    assert "already beyond a gate" in result.stderr


def test_placeholders_and_the_servers_environment(sim):
    (sim.folder / "model.bin").write_bytes(b"weights")
    sim.env |= {"UNRELATED": "1", "PASSED": "yes", "CAMPAIGN_VAR_DEVICE": "mps", "HTTP_PROXY": "http://127.0.0.1:1"}
    sim.script("startup", step("dump_environment"))
    result = sim.run(
        "--var=voice=anna {port}",
        server={"env": {"DEVICE": "{vars.device}", "JSON": '{"a": {b}}', "N": 2}, "pass_env": ["PASSED"]},
        request={"protocol": "json", "path": "/say", "body": {"m": ["{assets.model}"], "voice": "{vars.voice}"}},
        assets={"model": {"path": "model.bin"}},
        vars={"device": "cpu", "voice": ""},
    )
    seen = json.loads((sim.stage / "environment.json").read_text())

    assert result.code == 0
    assert seen["cwd"] == str(sim.folder)
    assert [seen["env"].get(n) for n in ("DEVICE", "JSON", "N", "PASSED", "UNRELATED")] == [
        "mps",
        '{"a": {b}}',
        "2",
        "yes",
        None,
    ]
    assert sim.requests[0]["path"] == "/say"
    assert sim.requests[0]["body"] == {
        "m": [str(sim.folder / "model.bin")],
        "voice": "anna {port}",
        "text": "Text number 1.",
    }


def test_secrets_reach_no_file_and_no_screen(sim):
    sim.env["TTS_KEY"] = secret = "sk-very-secret-value"
    sim.script("startup", step("say", text="key is ", variable="TTS_KEY"))
    sim.script(1, step("answer", status=401, text="bad key ", variable="TTS_KEY"))
    result = sim.run(server={"pass_env": ["TTS_KEY"]}, request={"api_key_env": "TTS_KEY"})
    files = [path for root in (sim.runs, sim.home) for path in root.rglob("*") if path.is_file()]

    assert sim.requests[0]["headers"]["authorization"] == f"Bearer {secret}"
    assert (sim.latest / "server.log").read_text() == "key is [secret]\n"
    assert [path for path in files if secret.encode() in path.read_bytes()] == []
    assert secret not in result.stdout + result.stderr


def test_what_is_published_names_no_user_host_or_home(sim):
    home, host = str(sim.folder), socket.gethostname()
    sim.env |= {"HOME": home, "LOGNAME": "quentin"}
    sim.script(1, step("answer", status=500, text=f"{home}/model.py failed for quentin on {host}"))
    result = sim.run("--var", f"cache={home}/cache", vars={"cache": ""}, server={"env": {"D": "/data/quentin/x"}})
    published = "".join((sim.latest / name).read_text() for name in ("assessment.json", "arm.json", "runtime.json"))

    message = result.json["tts"]["failed_warm_cases"][0]["failure"]["message"]
    assert message == "HTTP 500: ~/model.py failed for <user> on " + ("localhost" if host == "localhost" else "<host>")
    assert home not in published
    assert "quentin" not in published


def test_names_never_become_paths_or_escape_codes(sim):
    (sim.folder / "odd.jsonl").write_text(json.dumps({"id": "../../\x1b[2Jx", "text": "Hello."}))
    sim.script(1, step("answer", status=500, text="\x1b[31m\x9b0m\u202eevil"))
    result = sim.cli("run", sim.arm("..a b;$(x)", corpus="odd.jsonl"))

    assert result.code == 1
    assert sim.latest.name.split("Z-")[1].startswith("a-b-x-")
    assert all(path.name.startswith("request-") for path in (sim.latest / "audio").iterdir())
    assert not set("\x1b\x9b\u202e") & set(result.stdout + result.stderr + sim.cli("show", "latest", "--json").stdout)
