"""An engine that is a command: its texts stay text, its memory is gated, and nothing of it outlives a request."""

import itertools
import json
import signal
import socket
import sys

import psutil
import pytest
from pydantic import ValidationError
from simulator.driver import rows_of, step, wait_until

from campaign.arms.model import Arm

COMMAND = {"protocol": "command"}
TEXTS = ["--version", "$(touch pwned) `touch pwned`; it's {output} \\1", "Grüße,\n你好"]
SPEAKS_EACH_PIECE = """
import json, os
pieces = []
while piece := os.read(0, 1000):
    pieces.append(piece.decode())
    os.write(1, (b"\\0\\x20" * 10 + b"\\0\\xe0" * 10) * 100)
print(json.dumps(pieces), file=open("pieces.jsonl", "a"), flush=True)
"""


def speaks(sim, *arguments):
    return {"command": [*sim.server_command("once"), *arguments]}


def corpus_of(sim, rows):
    (sim.folder / "c.jsonl").write_text("".join(json.dumps({"id": f"c{n}"} | r) + "\n" for n, r in enumerate(rows)))
    return "c.jsonl"


@pytest.mark.parametrize("arguments", [[], ["{text}", "{output}", "--voice={body.voice}"]], ids=["pipes", "words"])
def test_a_text_stays_text_alone_and_under_load(sim, arguments):
    (temporary := sim.folder / "tmp").mkdir()
    sim.env["TMPDIR"] = str(temporary)
    own = [{}, {"request": {"voice": "{text}"}} if arguments else {}, {}]
    corpus = corpus_of(sim, [{"text": text} | fields for text, fields in zip(TEXTS, own, strict=True)])
    request = COMMAND | {"body": {"voice": "amy"} if arguments else {}}
    load = {"concurrency": [3], "duration_s": 0.3, "warmup_s": 0}
    assessment = sim.run(server=speaks(sim, *arguments), request=request, corpus=corpus, load=load).json

    warm = sim.requests[1:4]
    assert assessment["outcome"] == "complete"
    if arguments:
        assert [each["body"]["text"] for each in warm] == [" --version", *TEXTS[1:]]
        assert [each["arguments"][2] for each in warm] == ["--voice=amy", "--voice={text}", "--voice=amy"]
    else:
        assert [each["body"]["text"] for each in warm] == [f"{text}\n" for text in TEXTS]
    assert "CAMPAIGN_RUNNER_KEY" not in warm[0]["env"]
    assert {row["audio_s"] for row in rows_of(sim.latest / "load.jsonl") if "case_id" in row} == {0.25}
    assert (list(temporary.iterdir()), (sim.folder / "pwned").exists()) == ([], False)
    assert assessment["fingerprint"]["server_seen"] is False  # our runner's packages are not the engine's


def test_a_crash_or_a_timeout_fails_its_case_and_leaves_nothing_for_the_next(sim):
    strays = [step("worker"), *[step("escape")] * (sys.platform == "linux")]  # a Mac's orphans go at the run's end
    sim.script(1, step("stream", seconds=0.1, gap_s=0.3, form="wav"))
    sim.script(2, step("answer"), *strays, step("complain", text="loading\nno such voice"), step("exit", code=3))
    sim.script(3, *strays, step("hang"))
    sim.script(4, step("mark", name="fourth"), step("wait_for", name="go"), step("hang_up"))
    sim.script(5, step("flood"))
    request = COMMAND | {"timeout_s": 4, "max_response_size": "1MiB"}
    process = sim.start("run", sim.arm(server=speaks(sim), request=request, cases=5))
    sim.reached("fourth")
    wait_until(lambda: len(sim.survivors()) <= 1, "all but the fourth case's process to go")
    (sim.stage / "go").touch()
    sim.finish(process)

    _, streamed, *failed = rows_of(sim.latest / "cases.jsonl")
    assert (streamed["ttfa_ms"] >= 300, streamed["playback_start_ms"] >= 700, streamed["audio_s"]) == (True, True, 0.3)
    expected = ["exited with status 3: no such voice", "no complete answer", "wrote nothing to stdout", "passed 1 MiB"]
    assert [words in row["failure"]["message"] for words, row in zip(expected, failed, strict=True)] == [True] * 4
    assert "loading\nno such voice" in (sim.latest / "server.log").read_text()


def test_words_reach_stdin_one_at_a_time_and_the_clock_starts_at_the_first(sim):
    (sim.folder / "speak.py").write_text(SPEAKS_EACH_PIECE)
    corpus = corpus_of(sim, [{"text": "Grüße, dear $(old) 你好"}])
    request = COMMAND | {"words_per_s": 5, "sample_rate": 8000, "body": {"response_format": "pcm"}}
    result = sim.run(server={"command": [sys.executable, "-S", "speak.py"]}, request=request, corpus=corpus)
    _, case = rows_of(sim.latest / "cases.jsonl")
    pieces = rows_of(sim.folder / "pieces.jsonl")[1]  # new texts follow if a neighbour seemed to work while it slept

    assert (result.code, "".join(pieces)) == (0, "Grüße, dear $(old) 你好\n")
    assert len(pieces) > 1  # a slow start may join the first few
    assert set(itertools.accumulate(pieces)) <= set(itertools.accumulate(["Grüße,", " dear", " $(old)", " 你", "好\n"]))
    assert case["ttfa_ms"] < case["last_word_ms"] >= 800


def test_a_file_that_never_ends_is_cut_off(sim):
    sim.script("cold", step("flood"))
    result = sim.run(server=speaks(sim, "{text}", "{output}"), request=COMMAND | {"max_response_size": "1MiB"})
    assert "passed 1 MiB" in result.json["outcome_reason"]


def test_its_memory_is_the_servers_and_a_breach_kills_it(sim):
    sim.script("cold", step("allocate", mib=64, step_mib=64), step("sleep", seconds=0.1))
    sim.script(2, step("allocate", mib=400, pause_s=0.005), step("hang"))
    assessment = sim.run(server=speaks(sim), request=COMMAND, gates={"max_server_memory": "150MiB"}).json
    breach = assessment["resource_gate"]["breach"]
    assert (assessment["outcome"], breach["gate"]) == ("incomplete-resource", "max_server_memory")
    assert rows_of(sim.latest / "cases.jsonl")[-1]["failure"]["kind"] == "aborted"
    cold = [row for row in rows_of(sim.latest / "resource-trace.jsonl") if row["phase"] == "cold"]
    assert max(row["server_memory_bytes"] for row in cold) > 64 * 2**20  # however briefly it was held


def test_a_client_of_a_service_passes_no_gate_in_its_name(sim):
    (client := sim.folder / "say").symlink_to(sys.executable)
    server = {"command": [str(client), *sim.server_command("once")[1:]]}
    result = sim.run(server=server, request=COMMAND, gates={"max_server_memory": "1GiB"})
    gate = result.json["resource_gate"]
    assert (result.code, gate["max_observed_server_memory_bytes"]) == (0, None)
    assert "max_server_memory cannot be measured: say hands its work to a service" in result.stderr


def test_only_our_client_is_served_and_nothing_outlives_a_killed_run(sim):
    sim.script("cold", step("escape"), step("mark", name="speaking"), step("hang"))
    process = sim.start("run", sim.arm(server=speaks(sim), request=COMMAND))
    sim.reached("speaking")
    tree = psutil.Process(process.pid).children(recursive=True)
    [port] = {each.laddr.port for child in tree for each in child.net_connections() if each.status == "LISTEN"}
    with socket.create_connection(("127.0.0.1", port)) as stranger:
        stranger.sendall(b"a guess\n")
        assert stranger.recv(100) == b""

    process.send_signal(signal.SIGKILL)
    wait_until(lambda: not sim.survivors(), "the command to be killed")
    assert sim.cli("recover").code == 0


def test_a_cases_field_must_reach_the_program(sim):
    corpus = corpus_of(sim, [{"text": "Hi.", "request": {"voice": "amy"}}])
    refused = sim.cli("check", sim.arm(server=speaks(sim), request=COMMAND, corpus=corpus))
    assert (refused.code, "needs {body.voice} in the command" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("command", "asked", "words"),
    [
        (["espeak-ng", "--stdout", "{text}"], {"protocol": "openai"}, 'set request.protocol = "command"'),
        (["serve", "--prompt", "Say: {text}", "--port", "{port}"], {"protocol": "openai"}, None),
        (["sh", "-c", "espeak-ng --stdout {text}"], {}, "could be run as code"),
        (["/bin/bash", "--norc", "-o", "pipefail", "-lc", "{text}"], {}, "could be run as code"),
        (["{python}", "-c", "say('{body.voice}')"], {"body": {"voice": "a"}}, "could be run as code"),
        (["{text}"], {}, "could be run as code"),
        (["sh", "-c", 'speak "$1" > {output}', "sh", "{text}"], {}, None),
        (["tts", "-c", "{text}", "--model={assets.all}/{body.voice}.onnx"], {"body": {"voice": "a"}}, None),
        (["sudo", "docker", "run", "-i", "tts"], {}, "neither count its memory nor kill it"),
        (["tts", "--port", "{port}"], {}, "is for a server"),
        (["tts", "{body.speed}"], {}, "has no value; set request.body.speed"),
        (["tts"], {"body": {"speed": 2}}, "would not reach the program"),
        (["tts", "{text}"], {"words_per_s": 5}, "the text goes to stdin"),
    ],
)
def test_which_commands_an_arm_may_have(command, asked, words):
    arm = {"server": {"command": command}, "request": COMMAND | asked}
    if words:
        with pytest.raises(ValidationError, match=words):
            Arm.model_validate(arm)
    else:
        assert Arm.model_validate(arm).server.command == command


def test_espeak_ng_speaks_an_option_and_does_not_obey_it(sim, program):
    corpus = corpus_of(sim, [{"text": "--version"}, {"text": "Good morning."}])
    by_argument = f"server.command={json.dumps([program('espeak-ng'), '--stdout', '-v', '{body.voice}', '{text}'])}"
    for change in ([], ["--set", by_argument]):
        result = sim.cli("run", "espeak-ng", "--set", f"corpus={corpus}", *change)
        assert "2 of 2 succeeded" in result.stdout, result
