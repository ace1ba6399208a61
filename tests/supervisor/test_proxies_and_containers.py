"""A server behind something else: it is found where it can be, and what stands before it is never taken for it."""

import re
import socket
import subprocess
import sys

import pytest
from simulator import containers
from simulator.driver import HERE, PATIENCE_S, free_port, step, wait_until
from simulator.host import MIB
from simulator.mishaps import HOLD, aftermath, kill_both, recover

from campaign.supervisor.address import ServerAddress
from campaign.supervisor.containers import container_launch, in_the_foreground
from campaign.supervisor.proxies import CpuSpent, _connections_out, _sockets_of, did_the_work
from monitors.link import Launch

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a container is in a virtual machine"),
]

LARGE = step("allocate", mib=96)
SMALL_GATE = {"max_server_memory": "80MiB"}
WORK = step("compute", cpu_s=0.2)
IN_ITS_OWN_NETWORK = """
import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))  # brings the loopback up
listener = socket.create_server(("127.0.0.1", 5000))
pair = socket.create_connection(("127.0.0.1", 5000)), listener.accept()
print(flush=True)
sys.stdin.read()
"""


def until_open(port):
    wait_until(ServerAddress("", "127.0.0.1", port).accepts_connections)
    return port


def start_relay(sim, port, target, *, name="gateway", lazy=False):
    (program := sim.folder / name).symlink_to(sys.executable)  # the process takes the link's name
    sim.spawn([program, "-S", containers.__file__, "relay", port, target, *["lazy"] * lazy])
    return {"command": None, "url": f"http://127.0.0.1:{until_open(port)}"}


def start_monitor(sim, engine, id_, command):
    return sim.spawn([sys.executable, "-S", containers.__file__, "monitor", engine, id_, *command])


def server_gate(assessment):
    return next(gate for gate in assessment["resource_gate"]["gates"] if gate["name"] == "max_server_memory")


@pytest.mark.parametrize(
    ("relay", "why", "is_known_beforehand"),
    [
        ({"name": "nginx", "lazy": True}, "is held by nginx", True),
        ({}, "passes requests on", True),
        ({"lazy": True}, "passes requests on", False),
    ],
)
def test_a_proxy_is_not_taken_for_the_server(sim, relay, why, is_known_beforehand):
    containers.install_engine(sim)
    sim.script("startup", LARGE)
    sim.script("cold", step("sleep", seconds=0.5))
    arm = sim.arm(server=start_relay(sim, free_port(), sim.start_outside_server()[1], **relay), gates=SMALL_GATE)
    checked, ran = sim.cli("check", arm), sim.cli("run", arm, "--json")

    warning = "gates.max_server_memory cannot be measured"
    assert [warning in result.stderr for result in (checked, ran)] == [is_known_beforehand] * 2
    gate = server_gate(ran.json)
    assert (ran.code, gate["status"], gate["observed"], why in gate["reason"]) == (0, "not_applicable", None, True)
    assert any("name the server" in blocker for blocker in ran.json["promotion"]["blockers"])
    assert ran.json["fingerprint"]["server_seen"] is False


@pytest.mark.parametrize("way", ["pid", "unit", "container", "published port"])
def test_a_server_behind_a_proxy_is_measured_and_left_alone(sim, way):
    sim.script("cold", WORK)
    sim.script(2, LARGE, step("hang"))
    engine, inner, outer = containers.install_engine(sim), free_port(), free_port()
    containers.make(engine, "b" * 64, name="tts", port=outer)
    monitor = start_monitor(sim, engine, "b" * 64, sim.server_command(inner))
    table = start_relay(sim, outer, until_open(inner), name="docker-proxy")
    (engine / "systemctl").write_text(f'#!/bin/sh\n[ "$1" = --user ] && echo MainPID={monitor.pid}\n')
    (engine / "systemctl").chmod(0o755)
    names = {"pid": {"pid": monitor.pid}, "unit": {"unit": "tts.service"}, "container": {"container": "tts"}}
    result = sim.cli("run", sim.arm(server=table | names.get(way, {}), gates=SMALL_GATE), "--json")

    assert (result.code, result.json["promotion"]["status"], monitor.poll()) == (3, "rejected", None)
    image = {"name": "tts:1", "id": containers.IMAGE_ID, "repo_digests": [containers.REPO_DIGEST]}
    assert result.json["fingerprint"]["image"] == (None if way in ("pid", "unit") else image)
    assert sim.cli("verify", "latest").code == 0


@pytest.mark.parametrize(("way", "has_a_proxy"), [("pid", False), ("unit", True), ("container", True)])
def test_a_name_for_another_server_passes_no_gate(sim, way, has_a_proxy):
    engine, port, other_port = containers.install_engine(sim), sim.start_outside_server()[1], free_port()
    containers.make(engine, "b" * 64, name="tts")
    other = start_monitor(sim, engine, "b" * 64, sim.server_command(other_port))
    (engine / "systemctl").write_text(f"#!/bin/sh\necho MainPID={other.pid}\n")
    (engine / "systemctl").chmod(0o755)
    until_open(other_port)
    table = {"command": None, "url": f"http://127.0.0.1:{port}"}
    table = start_relay(sim, free_port(), port, name="nginx") if has_a_proxy else table
    name = {"pid": other.pid, "unit": "tts.service", "container": "tts"}[way]
    ran = sim.cli("run", sim.arm(server=table | {way: name}, gates=SMALL_GATE), "--json")

    gate, fingerprint = server_gate(ran.json), ran.json["fingerprint"]
    assert (ran.code, gate["status"], gate["observed"]) == (0, "not_applicable", None)
    assert any(f"server.{way} names work" in blocker for blocker in ran.json["promotion"]["blockers"])
    assert (fingerprint["server_seen"], fingerprint["image"], "does not hold the port" in ran.stderr) == (
        False,
        None,
        True,
    )


@pytest.mark.parametrize(("is_right", "code", "status"), [(True, 3, "rejected"), (False, 0, "pending")])
def test_a_named_process_that_is_beyond_the_gate_rejects_only_once_it_has_served(sim, is_right, code, status):
    containers.install_engine(sim)
    sim.script("startup", LARGE)
    sim.script("cold", WORK)
    (server, port), (other, _) = sim.start_outside_server(), sim.start_outside_server()
    table = start_relay(sim, free_port(), port, name="nginx") | {"pid": (server if is_right else other).pid}
    ran = sim.cli("run", sim.arm(server=table, gates=SMALL_GATE), "--json")

    assert (ran.code, ran.json["promotion"]["status"], len(sim.requests)) == (code, status, 1 if is_right else 5)
    assert sim.cli("verify", "latest").code == 0


def test_a_gateway_that_is_beyond_the_gate_rejects_no_server(sim):
    sim.script("cold", step("sleep", seconds=0.5))
    table = start_relay(sim, free_port(), sim.start_outside_server()[1], lazy=True)
    found = sim.cli("run", sim.arm(server=table, gates={"max_server_memory": "1MiB"}), "--json").json
    assert (found["outcome"], server_gate(found)["status"]) == ("complete", "not_applicable")


def test_what_a_server_had_in_swap_before_it_was_followed_is_no_growth(sim):
    sim.env["CAMPAIGN_HOST_PROBE"] = "simulator.odd_hosts:with_a_server_long_in_swap"
    sim.script("startup", LARGE)
    table = {"command": None, "url": f"http://127.0.0.1:{sim.start_outside_server()[1]}"}
    found = sim.cli("run", sim.arm(server=table, gates=SMALL_GATE), "--json").json
    assert found["resource_gate"]["breach"]["gate"] == "max_server_memory"


@pytest.mark.parametrize(("own_s", "has_worked"), [(0.002, False), (0.2, True)])
def test_health_checks_during_a_long_cold_request_are_no_work(own_s, has_worked):
    assert did_the_work(CpuSpent(5, own_s, 0.0005), [CpuSpent(0.3, 0, 0)]) == has_worked


def test_a_container_that_is_a_gateway_is_not_taken_for_the_server(sim):
    sim.script("startup", LARGE)
    sim.script("cold", step("sleep", seconds=0.5))
    engine, inner, outer = containers.install_engine(sim), free_port(), free_port()
    containers.make(engine, "b" * 64, name="gateway", port=outer)
    relay = [sys.executable, "-S", containers.__file__, "relay", inner, sim.start_outside_server()[1], "lazy"]
    start_monitor(sim, engine, "b" * 64, relay)
    table = start_relay(sim, outer, until_open(inner), name="docker-proxy")
    gate = server_gate(sim.cli("run", sim.arm(server=table, gates=SMALL_GATE), "--json").json)
    assert (gate["status"], "passes requests on" in gate["reason"]) == ("not_applicable", True)


def test_the_connections_within_another_network_are_read_and_lead_nowhere(sim, program):
    command = [program("unshare"), "--map-root-user", "--net", sys.executable, "-S", "-c", IN_ITS_OWN_NETWORK]
    inside = sim.spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    if not inside.stdout.readline():
        pytest.skip("this host allows no user namespace")
    assert sorted(each.status for each in _sockets_of(inside.pid)) == ["ESTABLISHED", "ESTABLISHED", "LISTEN"]
    assert _connections_out([inside.pid]) == set()


def test_naming_a_server_that_shows_no_work_and_keeps_using_its_database_has_it_measured(sim):
    with socket.create_server(("127.0.0.1", 0)) as database:
        sim.script("startup", step("connect", port=database.getsockname()[1]))
        sim.script("every", step("pass_on"), step("sleep", seconds=0.1))
        server, port = sim.start_outside_server()
        table = {"command": None, "url": f"http://127.0.0.1:{port}"}
        arms = (sim.arm(server=table | name, gates=SMALL_GATE) for name in ({}, {"pid": server.pid}))
        statuses = [server_gate(sim.cli("run", arm, "--json").json)["status"] for arm in arms]
    assert statuses == ["not_applicable", "pass"]


@pytest.mark.parametrize(
    ("name", "is_launched", "listener"), [("socat", True, "outside"), ("ssh", True, "remote"), ("ssh", False, "remote")]
)
def test_a_launched_proxy_is_no_server_and_a_tunnel_leads_to_another_host(sim, name, is_launched, listener):
    containers.install_engine(sim)
    _, port = sim.start_outside_server()
    if is_launched:
        (program := sim.folder / name).symlink_to(sys.executable)
        table = {"command": [str(program), "-S", containers.__file__, "relay", "{port}", port]}
    else:
        table = start_relay(sim, free_port(), port, name=name)
    found = sim.cli("run", sim.arm(server=table, gates=SMALL_GATE), "--json").json

    assert (found["outcome"], found["server"]["listener"]) == ("complete", listener)
    assert server_gate(found)["status"] == "not_applicable"
    assert found["resource_gate"]["pass"] is (None if listener == "remote" else True)


@pytest.mark.parametrize(("number", "is_remote"), [("127.0.1.1", False), ("192.0.2.1", True)])
def test_a_name_for_this_host_is_no_other_host(monkeypatch, number, is_remote):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: [(2, 1, 6, "", (number, 0))])
    assert ServerAddress("", f"tts-{is_remote}.invalid", 80).is_remote == is_remote


def test_a_name_for_an_idle_process_or_for_a_gateway_is_not_trusted(sim):
    server, port = sim.start_outside_server()
    table = {"command": None, "url": f"http://127.0.0.1:{port}", "pid": sim.spawn(["sleep", "200"]).pid}
    refused = sim.cli("run", sim.arm(server=table))
    assert (refused.code, f"is held by process {server.pid}" in refused.stderr, sim.requests) == (2, True, [])

    table = start_relay(sim, outer := free_port(), port)
    [gateway] = ServerAddress("", "127.0.0.1", outer).listeners()
    assert "passes requests on" in sim.cli("check", sim.arm(server=table | {"pid": gateway}, gates=SMALL_GATE)).stderr


def test_a_name_that_finds_nothing_refuses_the_run_and_is_not_hashed(sim):
    containers.install_engine(sim)
    table = {"command": None, "url": f"http://127.0.0.1:{free_port()}"}
    plain = sim.cli("check", sim.arm(server=table), "--json")
    arm = sim.arm(server=table | {"container": "tts"})
    checked, ran = sim.cli("check", arm, "--json"), sim.cli("run", arm)

    assert (checked.json, "server.container" in checked.stderr) == (plain.json, True)
    assert (ran.code, "lists a running tts" in ran.stderr, sim.runs.exists()) == (2, True, False)


@pytest.fixture
def docker_run(sim):
    """An arm's [server] that launches a container, beside a stranger's container that must outlive the run."""
    engine, inner, outer = containers.install_engine(sim), free_port(), free_port()
    containers.make(engine, "c" * 64, name="tts", label="campaign.run=another")
    stranger = start_monitor(sim, engine, "c" * 64, ["sleep", "200"])
    forwarder = f'"{sys.executable}" -S "{containers.__file__}" relay {outer} {inner} & sleep 0.7; exec "$@"'
    command = ["sh", "-c", forwarder, "sh", *sim.server_command(inner)]  # the port is open before the server's is
    start_monitor(sim, engine, containers.LAUNCHED_ID, command)
    yield {"command": ["docker", "run", "--name", "tts", "tts:1"], "port": outer}
    assert (stranger.poll(), [path.stem for path in engine.glob("*.json")]) == (None, ["c" * 64])


@pytest.mark.parametrize("stop_command", [None, ["sh", "-c", 'docker kill "$0" && docker rm -f "$0"', "a" * 64]])
def test_a_launched_container_is_counted_and_removed(sim, docker_run, stop_command):
    sim.script("startup", LARGE)
    table = {"command": ["docker", "run", "-d", "tts:1"], "stop_command": stop_command}
    assert sim.run(server=docker_run | table).code == 0
    assessment = aftermath(sim, "complete", kept=3)
    assert server_gate(assessment)["observed"] > 96 * MIB
    assert assessment["fingerprint"]["image"]["id"] == containers.IMAGE_ID


@pytest.mark.parametrize(("when", "status"), [("cold", "pass"), ("every", "not_applicable")])
def test_a_launched_container_that_passes_every_request_on_passes_no_gate(sim, docker_run, when, status):
    """One that only fetches something for its first request is still the server."""
    backend = [sys.executable, "-S", HERE / "backend.py", "port", port := free_port(), 0, 0.3, 0]
    sim.spawn(backend, stdout=subprocess.PIPE).stdout.readline()
    sim.script("every", step("synthesise"))
    sim.script(when, step("ask", port=port))
    assert server_gate(sim.run(server=docker_run, gates=SMALL_GATE).json)["status"] == status
    aftermath(sim, "complete", kept=3)


def test_a_launched_bridge_is_still_stopped_at_its_gate(sim, docker_run):
    backend = [sys.executable, "-S", HERE / "backend.py", "port", port := free_port(), 0, 0.3, 0]
    sim.spawn(backend, stdout=subprocess.PIPE).stdout.readline()
    sim.script("every", step("ask", port=port))
    sim.script(5, LARGE, step("hang"))
    ran = sim.run(server=docker_run, gates=SMALL_GATE, cases=5)
    assert (ran.code, ran.json["resource_gate"]["breach"]["gate"]) == (3, "max_server_memory")
    assert "the server is not measured, as the container that was launched passes requests on" in ran.stderr


def test_a_container_that_had_the_name_first_is_not_stopped(sim, docker_run):
    table = {"command": ["docker", "run", "--name", "taken", "tts:1"], "stop_command": ["docker", "rm", "-f", "c" * 64]}
    assert sim.run(server=docker_run | table).json["outcome_reason"] == "the server exited with status 125"


def test_a_detached_container_that_cannot_start_says_why(sim):
    containers.install_engine(sim)
    found = sim.run(server={"command": ["docker", "run", "-dp", "{port}:5000", "broken"], "ready_timeout_s": 60}).json
    assert (found["outcome_reason"], "no model" in (sim.latest / "server.log").read_text()) == (
        "the server exited with status 1",
        True,
    )


@pytest.mark.parametrize(
    ("typed", "run"),
    [
        ("-d --name d --rm tts -d -i", "--name d --rm tts -d -i"),
        ("-dit -v/d:/i -dp 80:80 --gpus=all --detach=true tts", "-t -v/d:/i -p 80:80 --gpus=all tts"),
        (
            "--entrypoint -d -e -i --interactive --no-healthcheck tts -d",
            "--entrypoint -d -e -i --no-healthcheck tts -d",
        ),
    ],
)
def test_only_the_engines_own_switches_are_dropped(typed, run):
    assert " ".join(in_the_foreground(typed.split())) == run


def test_an_export_pins_the_image_and_a_tag_that_moves_is_noticed(sim, docker_run):
    assert (sim.run(server=docker_run).code, sim.cli("check", "arm.toml", "--against", "latest").code) == (0, 0)
    assert sim.cli("export", "latest", "--output", "service", "--force").code == 0
    unit = (sim.folder / "service" / "arm.service").read_text()
    assert re.search(f'^ExecStart=.*"--memory=.* "tts" "{containers.IMAGE_ID}"\nExecStop=', unit, re.MULTILINE)

    (sim.stage / "engine" / "tagged").write_text("sha256:" + "3" * 64)
    checked = sim.cli("check", "arm.toml", "--against", "service")
    assert (checked.code, "the image went from sha256:1111" in checked.stdout) == (1, True)


def test_a_breach_stops_a_launched_container_without_waiting_for_its_engine(sim, docker_run):
    docker = sim.stage / "engine" / "docker"
    docker.write_text(docker.read_text().replace("exec ", '[ "$1" = kill ] || exec '))
    sim.script(2, LARGE, step("hang"))
    assert sim.run(server=docker_run, gates=SMALL_GATE).code == 3
    assert aftermath(sim, "incomplete-resource")["promotion"]["status"] == "rejected"


def test_recovery_stops_a_launched_container(sim, docker_run):
    sim.script(2, *HOLD)
    run = sim.start("run", sim.arm(server=docker_run))
    sim.reached("held")
    kill_both(run)
    run.wait(PATIENCE_S)
    assert recover(sim) == ["sealed"]
    aftermath(sim, recovered=True)


@pytest.mark.parametrize(
    ("command", "engine"),
    [
        ("/usr/bin/podman container run --rm tts run", "/usr/bin/podman"),
        ("sudo -n docker --context lab run tts", "sudo -n docker --context lab"),
        ("docker compose run tts", None),
        ("docker exec tts uv run serve", None),
        ("uv run serve --backend docker run", None),
    ],
)
def test_which_commands_launch_a_container(command, engine):
    launched = container_launch(Launch(command.split(), "/", {}))
    assert (launched and " ".join(launched.engine.command)) == engine
