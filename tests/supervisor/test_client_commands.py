"""A command that asks a service for its speech is never measured in the service's place, and an engine always is."""

import os
import socket
import subprocess
import sys

import pytest
from simulator.driver import HERE, free_port, rows_of, step
from simulator.host import MIB

from campaign.supervisor import client_commands
from campaign.supervisor.client_commands import Service, Sleep

pytestmark = pytest.mark.long

GATE = {"max_server_memory": "100MiB"}
NAP = step("sleep", seconds=0.3)
AS_ON_A_MAC = """
import types
from campaign.supervisor import client_commands
client_commands.sys = types.SimpleNamespace(platform="darwin")
client_commands._is_awake = None
"""


def start_service(sim, way, *, name="tts.sock", cpu_s=0, sleep_s=0, mib=0):
    """Returns its process, and its address as a step takes it."""
    address = free_port() if way == "port" else name  # relative, as a socket's path must be short
    (sim.folder / name).parent.mkdir(exist_ok=True)
    command = [sys.executable, "-S", HERE / "backend.py", way, address, cpu_s, sleep_s, mib]
    service = sim.spawn(command, stdout=subprocess.PIPE)
    service.stdout.readline()
    return service, {way: address}


def run(sim, gates=GATE, **server):
    server = {"command": sim.server_command("once")} | server
    assessment = sim.run(server=server, request={"protocol": "command"}, gates=gates, cases=4).json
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
    assert any("name the server" in blocker for blocker in assessment["promotion"]["blockers"])
    assert {row["cpu"]["server"] for row in rows_of(sim.latest / "cases.jsonl")[1:]} == {"outside"}
    assert "did not see the server's processes" in sim.cli("check", "arm.toml", "--against", "latest").stdout
    assert sim.cli("verify", "latest").code == 0


@pytest.mark.parametrize(("is_client", "status"), [(True, "not_applicable"), (False, "pass")])
def test_a_mac_tells_sleep_by_cpu_time(sim, is_client, status):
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
        "sound server": [step("connect", **pulse), NAP],
        "computes": [step("connect", **address), step("compute", cpu_s=0.2)],
        "gpu": [step("write", path="dev/nvidia0"), step("hold", path="dev/nvidia0"), step("ask", **address)],
    }
    sim.script("every", *steps.get(habit, [NAP]))
    server = {}
    if habit == "downloads":
        sim.script("cold", step("ask", **address))
    if habit == "own helper":
        script = 'mkfifo up; "$1" -S "$0" path own 0 0.3 0 >up & read _ <up; "$@"; kill $!; rm own up'
        server = {"command": ["sh", "-c", script, str(HERE / "backend.py"), *sim.server_command("once")]}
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
        sim.script("every", step("compute", cpu_s=0.1))
    else:
        sim.script("cold" if habit == "downloads" else "every", step("ask", **address))
    assessment = sim.run(server={"pid": service.pid} if habit == "named bridge" else {}, gates=GATE).json

    assert (server_gate(assessment)["status"], service.poll()) == (status, None)
    assert habit == "named bridge" or assessment["fingerprint"]["server_seen"] == (habit != "bridge")


@pytest.mark.skipif(sys.platform != "linux", reason="a Mac lists connections at once")
@pytest.mark.parametrize("was_seen_unused", [False, True])
def test_a_socket_that_closes_as_it_is_looked_up_counts_unless_it_was_seen_unused(monkeypatch, was_seen_unused):
    harmless = client_commands._tcp_socket_names(os.getpid())
    monkeypatch.setattr(client_commands, "paths_connected_to", lambda _: ())
    with socket.socket() as held:
        if was_seen_unused:
            monkeypatch.setattr(client_commands, "tcp_sockets", lambda _: set())
            assert list(client_commands._services_of([os.getpid()], harmless)) == []
        monkeypatch.setattr(client_commands, "tcp_sockets", lambda _: held.close() or set())
        assert bool(list(client_commands._services_of([os.getpid()], harmless))) != was_seen_unused


def test_a_name_for_a_process_that_does_no_work_passes_no_gate(sim):
    sim.script("every", step("ask", **start_service(sim, "port", cpu_s=0.1)[1]))
    assert run(sim, pid=sim.spawn(["sleep", "200"]).pid)[1]["status"] == "not_applicable"


@pytest.mark.parametrize(
    ("before_s", "asleep_s", "after_s", "is_remote", "has_waited"),
    [
        (1, 0.02, 0.03, False, True),  # a client that is slow to start
        (1, 0.3, 0.3, True, True),  # one that converts what it was sent
        (1, 0.3, 3, True, False),  # an engine that checks for a newer model
        (4, 0.3, 0.03, True, False),  # one that reports its use
    ],
)
def test_when_a_wait_is_for_the_speech(before_s, asleep_s, after_s, is_remote, has_waited):
    sleep = Sleep(
        60, asleep_s, Service("", is_remote), before_s, after_s, asleep_s
    )  # however long it queued for a core
    assert sleep.waited_for_the_service == has_waited
