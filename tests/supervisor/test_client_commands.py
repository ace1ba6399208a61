"""What only asks a service for its speech is never measured in the service's place, and an engine always is."""

import asyncio
import json
import subprocess
import sys

import pytest
from simulator.driver import HERE, free_port, rows_of, step
from simulator.host import MIB

from campaign.supervisor.engine_check import _those_that_rest, makes_the_speech
from campaign.supervisor.sightings import Sighting

pytestmark = pytest.mark.long

GATE = {"max_server_memory": "100MiB"}
NAP = step("sleep", seconds=0.3)
WORK = step("synthesise")
AS_ON_A_MAC = """
import types
from campaign.supervisor import sightings
sightings.sys = types.SimpleNamespace(platform="darwin")
sightings._is_awake = None
"""


def start_service(sim, way, *, name="tts.sock", cpu_s=0, sleep_s=0, mib=0):
    """Returns its process, and its address as a step takes it."""
    address = free_port() if way == "port" else name  # relative, as a socket's path must be short
    (sim.folder / name).parent.mkdir(exist_ok=True)
    command = [sys.executable, "-S", HERE / "backend.py", way, address, cpu_s, sleep_s, mib]
    service = sim.spawn(command, stdout=subprocess.PIPE)
    service.stdout.readline()
    return service, {way: address}


def run(sim, gates=GATE, tables=None, **server):
    server = {"command": sim.server_command("once")} | server
    assessment = sim.run(server=server, request={"protocol": "command"}, gates=gates, cases=4, **tables or {}).json
    return assessment, server_gate(assessment)


def server_gate(assessment):
    return next(gate for gate in assessment["resource_gate"]["gates"] if gate["name"] in GATE)


@pytest.mark.parametrize(
    ("way", "work", "words"),
    [
        ("port", {"sleep_s": 0.3}, "a service on port"),  # as a gateway does, or an engine on a GPU
        ("path", {"sleep_s": 0.3}, "a service on a Unix socket"),
        ("file", {"cpu_s": 0.3}, "with pid {pid}"),
    ],
)
def test_a_client_passes_no_gate_and_vouches_for_no_service(sim, way, work, words):
    service, address = start_service(sim, way, **work)
    sim.script("every", step("ask", **address))
    sim.script(1, step("answer"))  # from a cache, as it repeats the cold request
    assessment, gate = run(sim)

    assert (assessment["outcome"], gate["status"], gate["observed"]) == ("complete", "not_applicable", None)
    assert words.format(pid=service.pid) in gate["reason"]
    assert any("name the server with server.pid" in blocker for blocker in assessment["promotion"]["blockers"])
    assert {row["cpu"]["server"] for row in rows_of(sim.latest / "cases.jsonl")[1:]} == {"outside"}
    assert "did not see the server's processes" in sim.cli("check", "arm.toml", "--against", "latest").stdout
    assert sim.cli("verify", "latest").code == 0


def gate_of(sim, kind, tables=None, **server):
    """The gate of a command, of a launched server, or of one at a url."""
    if kind == "command":
        return run(sim, tables=tables, **server)[1]
    if kind == "url":
        server |= {"command": None, "url": f"http://127.0.0.1:{sim.start_outside_server()[1]}"}
    return server_gate(sim.cli("run", sim.arm(server=server, gates=GATE, **tables or {}), "--json").json)


@pytest.mark.parametrize(
    ("kind", "way", "is_kept_alive"),
    [
        ("command", "port", False),
        ("command", "path", False),
        ("launched", "path", False),
        ("launched", "port", True),
        ("url", "port", False),
        ("url", "path", True),
    ],
)
def test_no_service_is_too_quick_to_be_noticed(sim, kind, way, is_kept_alive):
    _, address = start_service(sim, way)
    sim.script("startup", *[step("connect", **address)] * is_kept_alive)
    sim.script("every", step("pass_on", waits=True) if is_kept_alive else step("ask", **address))
    assert gate_of(sim, kind)["status"] == "not_applicable"


@pytest.mark.parametrize("kind", ["command", "launched"])
def test_a_service_is_noticed_and_can_be_named_though_a_cache_answers_the_cases(sim, kind):
    service, address = start_service(sim, "path", cpu_s=0.1)
    sim.script("every", step("ask", **address))
    for position in ("cold", *range(1, 5 if kind == "command" else 4)):
        sim.script(position, step("answer"))
    assert gate_of(sim, kind)["status"] == "not_applicable"

    (sim.stage / "requests.jsonl").unlink()
    assert gate_of(sim, kind, pid=service.pid)["status"] == "pass"


@pytest.mark.parametrize(("kind", "way"), [("command", "port"), ("launched", "path"), ("url", "port")])
def test_an_engine_that_waits_for_its_database_in_every_request_is_measured(sim, kind, way):
    sim.script("every", WORK, step("ask", **start_service(sim, way, cpu_s=0.01, sleep_s=0.4)[1]))
    sim.script("cold", step("ask", **start_service(sim, "port", sleep_s=1)[1]))
    (sim.folder / "long.txt").write_text("The front door has been open for ten minutes now. " * 18)
    # So much work that no wait for a core could be taken for a wait that grows with the text.
    assert gate_of(sim, kind, {"corpus": "long.txt"})["status"] == "pass"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows who holds a GPU")
@pytest.mark.parametrize(("busy_percent", "status"), [(95, "pass"), (3, "not_applicable")])
def test_a_server_that_uses_no_cpu_and_keeps_a_connection_is_the_engine_if_its_gpu_works(sim, busy_percent, status):
    sim.host(gpus=[{"used_mib": 0}])
    on_a_gpu = step("use_fake_gpu", mib=1024, busy_percent=busy_percent)
    sim.script("startup", on_a_gpu, step("connect", **start_service(sim, "port")[1]))
    sim.script("every", step("pass_on", waits=True), step("sleep_through_the_text"))
    gates = sim.run(gates=GATE | {"max_gpu_memory": "2GiB"}).json["resource_gate"]["gates"][-2:]

    assert [gate["status"] for gate in gates] == [status, status]
    assert gates[0]["reason"] == gates[1]["reason"]


@pytest.mark.parametrize(
    "beyond_its_cases", [[step("allocate", mib=128), NAP], [step("answer", status=413, text="too long")]]
)
def test_a_slow_engine_is_sent_no_longer_a_text_than_its_cases(sim, beyond_its_cases):
    text = "The front door has been open for ten minutes now."
    (sim.folder / "short.txt").write_text(text)
    sim.script("startup", step("connect", **start_service(sim, "path")[1]))
    longer = step("when_longer", characters=len(text), steps=beyond_its_cases)
    sim.script("every", longer, step("synthesise", per_character_s=0.02), step("pass_on", waits=True))
    assessment = sim.run(corpus="short.txt", gates=GATE).json
    assert (assessment["outcome"], server_gate(assessment)["status"]) == ("complete", "pass")


def test_a_quick_engine_is_sent_no_longer_a_text_than_its_gate_has_room_for(sim):
    sim.script("startup", step("connect", **start_service(sim, "port", sleep_s=200)[1]))
    work = step("work_in_memory", kib_per_character=150, takes_s=0), step("synthesise", per_character_s=0.0003)
    sim.script("every", step("pass_on"), *work)
    assessment = sim.run(gates=GATE).json
    assert (assessment["outcome"], server_gate(assessment)["status"]) == ("complete", "pass")


@pytest.mark.parametrize("too_much", [[step("allocate", mib=128), step("hang")], [step("exit", code=9)]])
def test_only_a_text_that_the_arm_needs_can_reject_it(sim, too_much):
    def run_with(**service):
        sim.script("startup", step("connect", **start_service(sim, "port", sleep_s=200)[1]))
        return sim.run(gates=GATE, service=service).json

    sim.script("every", step("when_longer", characters=200, steps=too_much), step("pass_on"), WORK)
    promotion = run_with()["promotion"]
    assert (promotion["status"], "set service.text_characters" in promotion["blockers"][0]) == ("pending", True)
    assert sim.cli("verify", "latest").code == 0
    assert server_gate(run_with(text_characters=200))["status"] == "pass"
    assert run_with(text_characters=300)["promotion"]["status"] == "rejected"


def test_size_says_what_to_set_when_the_check_is_too_much(sim):
    def size(**service):
        sim.script("startup", step("connect", **start_service(sim, "port", sleep_s=200)[1]))
        return sim.cli("size", sim.arm(gates=GATE, service=service), "--max-characters", "100", "--max-listeners", "1")

    too_much = step("when_longer", characters=200, steps=[step("allocate", mib=128), step("hang")])
    sim.script("every", too_much, step("pass_on"), WORK)
    assert "set service.text_characters" in " ".join(repr(size()).split())
    size(text_characters=200)
    assert sim.assessment["capacity"]["probes"]


def test_a_backlog_from_the_load_does_not_leave_the_engine_unmeasured(sim):
    sim.script("every", step("when_overlapping", steps=[step("in_turn", seconds=200)]), step("in_turn", seconds=0))
    load = {"concurrency": [4], "duration_s": 1, "warmup_s": 0}
    assessment = sim.run(gates=GATE, load=load, request={"timeout_s": 5}).json
    assert assessment["load"]["phases"][0]["failures"]["timeout"]
    assert server_gate(assessment)["status"] == "pass"


@pytest.mark.parametrize("stop", [[step("host", free_percentage=5), step("hang")], [step("exit", code=9)]])
@pytest.mark.parametrize("position", [3, 5])  # the last case, and the check's second text
def test_a_run_that_stops_before_the_check_has_decided_passes_no_memory_gate(sim, position, stop):
    sim.script("every", step("ask", **start_service(sim, "port")[1]))
    for moment in ("cold", 1, 2):
        sim.script(moment, step("answer"))
    sim.script(position, *stop)
    gate = server_gate(sim.run(gates=GATE).json)
    assert (gate["status"], "shown to make the speech" in gate["reason"]) == ("not_evaluated", True)
    assert sim.cli("verify", "latest").code == 0


@pytest.mark.parametrize(("work", "status"), [([WORK], "pass"), ([], "not_applicable")])
def test_an_ssml_envelope_is_not_taken_for_words(sim, work, status):
    text = f'<speak version="1.0"><voice name="{"a" * 200}">The door is open.</voice></speak>'
    (sim.folder / "ssml.jsonl").write_text(json.dumps({"id": "door", "text": text, "category": "plain"}))
    sim.script("every", *work, step("ask", **start_service(sim, "port", sleep_s=0.05)[1]))
    assert server_gate(sim.run(corpus="ssml.jsonl", gates=GATE).json)["status"] == status


def test_a_server_that_speaks_no_new_text_passes_no_gate(sim):
    sim.script("every", step("answer", status=404, text="not in the cache"))
    for position in ("cold", 1, 2, 3):
        sim.script(position, step("answer"))
    assert "no new text" in gate_of(sim, "launched")["reason"]


@pytest.mark.parametrize(("is_client", "status"), [(True, "not_applicable"), (False, "pass")])
def test_a_mac_tells_a_client_from_an_engine_that_sleeps(sim, is_client, status):
    _, address = start_service(sim, "port", sleep_s=0.3)
    sim.hook(AS_ON_A_MAC)
    sim.script("every", step("ask", **address) if is_client else NAP)
    assert run(sim)[1]["status"] == status


@pytest.mark.parametrize("habit", ["sleeps", "sound server", "downloads", "computes", "gpu", "own helper"])
def test_an_engine_that_sleeps_or_connects_is_still_measured(sim, habit):
    if habit == "gpu" and sys.platform != "linux":
        pytest.skip("only Linux shows who holds a GPU")
    _, address = start_service(sim, "port", sleep_s=0.3)
    _, pulse = start_service(sim, "path", name="pulse/native", sleep_s=0.5)
    sim.spawn([sys.executable, "-S", "-c", "while True: pass"] if habit == "sleeps" else ["true"])
    steps = {
        "sound server": [step("connect", **pulse), NAP, WORK],
        "computes": [step("connect", **address), WORK],
        "gpu": [step("write", path="dev/nvidia0"), step("hold", path="dev/nvidia0"), step("ask", **address), WORK],
    }
    sim.script("every", *steps.get(habit, [NAP]))
    (sim.folder / "voice.onnx").write_text("weights")
    server = {"env": {"VOICE": "voice.onnx"}}
    if habit == "downloads":
        sim.script("cold", step("ask", **address))
    if habit == "own helper":
        script = 'mkfifo up; "$1" -S "$0" path own 0 0.3 0 >up & read _ <up; "$@"; kill $!; rm own up'
        server |= {"command": ["sh", "-c", script, str(HERE / "backend.py"), *sim.server_command("once")]}
        sim.script("every", step("ask", path="own"))

    assert run(sim, **server)[1]["status"] == "pass"
    assert rows_of(sim.latest / "cases.jsonl")[-1]["cpu"]["server"] == "ours"
    assert sim.cli("check", "arm.toml", "--against", "latest").code == 0


def test_a_named_service_is_counted_with_its_client_and_left_running(sim):
    service, address = start_service(sim, "port", cpu_s=0.2, mib=64)
    sim.script("every", step("ask", **address))
    assessment, gate = run(sim, {"max_server_memory": "125MiB"}, pid=service.pid)
    assert (gate["status"], gate["observed"] > 64 * MIB) == ("pass", True)
    assert assessment["fingerprint"]["server_seen"]
    assert sim.cli("check", "arm.toml", "--against", "latest").code == 0

    sim.script("every", step("ask", **address), step("allocate", mib=64), NAP)
    assessment, gate = run(sim, {"max_server_memory": "125MiB"}, pid=service.pid)
    assert (gate["status"], assessment["promotion"]["status"], service.poll()) == ("fail", "rejected", None)


@pytest.mark.parametrize(
    ("habit", "status"),
    [("bridge", "not_applicable"), ("named bridge", "fail"), ("downloads", "pass"), ("database", "pass")],
)
def test_a_launched_server_that_only_passes_requests_on_is_no_engine(sim, habit, status):
    service, address = start_service(sim, "port", cpu_s=0.3, mib=128)
    if habit == "database":
        sim.script("startup", step("connect", **address))
        sim.script("every", WORK)
    else:
        sim.script("cold" if habit == "downloads" else "every", step("ask", **address))
    assessment = sim.run(server={"pid": service.pid} if habit == "named bridge" else {}, gates=GATE).json

    assert (server_gate(assessment)["status"], service.poll()) == (status, None)
    assert habit == "named bridge" or assessment["fingerprint"]["server_seen"] == (habit != "bridge")


@pytest.mark.skipif(sys.platform != "linux", reason="a Mac does not say when a connection was last used")
@pytest.mark.parametrize(("is_used", "status"), [(False, "pass"), (True, "not_applicable")])
def test_a_connection_that_is_kept_alive_counts_only_if_the_request_uses_it(sim, is_used, status):
    sim.script("startup", step("connect", **start_service(sim, "port", sleep_s=200)[1]))
    sim.script("every", *[step("pass_on")] * is_used, NAP)
    assert server_gate(sim.run(gates=GATE).json)["status"] == status


@pytest.mark.parametrize("protocol", ["openai", "command"])
def test_on_a_mac_an_engine_may_sleep_on_metal_whatever_it_is_connected_to(sim, program, protocol):
    program("lsof")
    sim.hook(AS_ON_A_MAC)
    (sim.folder / "mlx.metallib").touch()
    _, address = start_service(sim, "port", sleep_s=1)
    sim.script(
        "every",
        step("hold", path="mlx.metallib"),
        WORK,
        step("when_longer", characters=100, steps=[NAP]),
        step("ask", **address),
    )
    gate = run(sim)[1] if protocol == "command" else server_gate(sim.run(gates=GATE).json)
    assert gate["status"] == "pass"


@pytest.mark.parametrize(("mib", "status"), [(4, "fail"), (0, "not_applicable")])
def test_what_is_taken_for_a_bridge_can_fail_the_leak_trial_and_cannot_pass_it(sim, mib, status):
    sim.host(trials=True)
    _, address = start_service(sim, "port", sleep_s=0.1)
    sim.script("every", step("allocate", mib=mib), step("ask", **address))
    assessment = sim.run(gates={"max_server_memory": "1GiB"}).json

    assert (server_gate(assessment)["status"], assessment["fingerprint"]["server_seen"]) == ("not_applicable", False)
    assert assessment["trials"]["memory_growth"]["status"] == status
    assert rows_of(sim.latest / "cases.jsonl")[-1]["server_memory_bytes"] is None
    assert sim.cli("verify", "latest").code == 0


def test_what_is_taken_for_a_bridge_is_still_stopped_at_the_gate(sim):
    sim.script("every", step("ask", **start_service(sim, "port", sleep_s=0.3)[1]))
    sim.script(3, step("allocate", mib=128), NAP)
    assessment = sim.run(gates=GATE).json
    assert any("went unseen" in words for words in assessment["limitations"])
    assert (server_gate(assessment)["status"], assessment["promotion"]["status"]) == ("fail", "rejected")


@pytest.mark.parametrize(("when", "status"), [("cold", "pass"), ("every", "not_applicable")])
def test_sizing_takes_no_download_for_a_bridge(sim, when, status):
    sim.script(when, step("ask", **start_service(sim, "port", sleep_s=0.3)[1]))
    sim.cli("size", sim.arm(gates=GATE), "--max-characters", "100", "--max-listeners", "1")
    assert server_gate(sim.assessment)["status"] == status


@pytest.mark.parametrize("folder", ["named", "share/engine-data", "lib/x86_64-linux-gnu/engine-data", "elsewhere"])
def test_an_engine_matches_its_run_only_if_its_data_is_known(sim, program, folder):
    (voice := sim.folder / folder / "en").parent.mkdir(parents=True)
    voice.write_text("pitch 80")
    (engine := sim.folder / "bin/engine").parent.mkdir()
    engine.write_text(f'#!/bin/sh\nexec "{program("espeak-ng")}" --stdin --stdout\n')
    engine.chmod(0o755)
    server = {"command": [str(engine)], "env": {"VOICES": str(voice.parent)} if folder == "named" else None}
    is_known = folder != "elsewhere"
    assert run(sim, **server)[0]["outcome"] == "complete"
    assert (sim.cli("check", "arm.toml", "--against", "latest").code == 0) == is_known

    voice.write_text("pitch 90")
    checked = sim.cli("check", "arm.toml", "--against", "latest")
    assert checked.code != 0
    assert ("en changed" if is_known else "name its model") in checked.stdout


@pytest.mark.parametrize(("pause_s", "rests"), [(0.45, False), (200, True)])
def test_a_neighbour_that_only_pauses_does_not_rest(sim, pause_s, rests):
    script = f"import time\nprint(flush=True)\ntime.sleep({pause_s})\nwhile True: pass"
    (neighbour := sim.spawn([sys.executable, "-S", "-c", script], stdout=subprocess.PIPE)).stdout.readline()
    assert (
        bool(asyncio.run(_those_that_rest([neighbour.pid], Sighting(wall_s=1, others_s={neighbour.pid: 0.01}))))
        == rests
    )


def test_a_name_for_a_process_that_does_no_work_passes_no_gate(sim):
    sim.script("every", step("ask", **start_service(sim, "port", cpu_s=0.1)[1]))
    assert run(sim, pid=sim.spawn(["sleep", "200"]).pid)[1]["status"] == "not_applicable"


@pytest.mark.parametrize(
    ("added", "is_the_engine"),
    [
        ({"work_s": 0.05}, True),  # as quick as eSpeak NG
        ({"work_s": 0.005}, False),  # it passes the bytes along
        ({"work_s": 0.6, "others_s": {7: 0.05}}, False),  # it encodes what a quick engine made
        ({"work_s": 0.6, "asleep_s": 0.5}, False),  # or one on another host
        ({"work_s": 3, "others_s": {7: 0.03}}, True),  # a database stores its audio
        ({"work_s": 3, "asleep_s": 60}, True),  # it sends no faster than it is played
        ({"work_s": 0.2, "asleep_s": 2, "holds_a_gpu": True}, True),
        ({"work_s": 0.02, "asleep_s": 2, "holds_a_gpu": True}, False),  # it has only imported torch
    ],
)
def test_whose_work_grows_with_the_text(added, is_the_engine):
    short = Sighting(100, work_s=5, asleep_s=1, service="a service")
    long = Sighting(1000, service="a service", **added)
    long = long._replace(work_s=short.work_s + long.work_s, asleep_s=short.asleep_s + long.asleep_s)
    assert makes_the_speech([short], [long]) == is_the_engine


@pytest.mark.parametrize(("work_s", "is_the_engine"), [(0.11, False), (0.6, True)])
def test_a_tick_beside_a_service_that_always_works_as_long_is_no_work(work_s, is_the_engine):
    short, long = Sighting(16, work_s=0.1, others_s={7: 0.3}), Sighting(256, work_s=work_s, others_s={7: 0.3})
    assert makes_the_speech([short], [long]) == is_the_engine


def test_a_start_up_that_varies_is_not_taken_for_work():
    short = [Sighting(100, work_s=work_s) for work_s in (1.0, 1.2, 0.9, 1.1)]
    assert not makes_the_speech(short, [Sighting(1000, work_s=1.2)])
