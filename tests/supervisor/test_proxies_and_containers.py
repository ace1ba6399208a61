"""A server behind something else: it is found where it can be, and what stands before it is never taken for it."""

import re
import sys

import pytest
from simulator import containers
from simulator.driver import PATIENCE_S, free_port, step, wait_until
from simulator.host import MIB
from simulator.mishaps import HOLD, aftermath, kill_both, recover

from campaign.supervisor.address import ServerAddress
from campaign.supervisor.containers import container_launch
from monitors.link import Launch

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a container is in a virtual machine"),
]

LARGE = step("allocate", mib=96)
SMALL_GATE = {"max_server_memory": "80MiB"}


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


@pytest.mark.parametrize("flags", [[], ["-d"]])
def test_a_launched_container_is_counted_and_removed(sim, docker_run, flags):
    sim.script("startup", LARGE)
    assert sim.run(server=docker_run | {"command": ["docker", "run", *flags, "tts:1"]}).code == 0
    assessment = aftermath(sim, "complete", kept=3)
    assert server_gate(assessment)["observed"] > 96 * MIB
    assert assessment["fingerprint"]["image"]["id"] == containers.IMAGE_ID


def test_an_export_pins_the_image_and_a_tag_that_moves_is_noticed(sim, docker_run):
    assert (sim.run(server=docker_run).code, sim.cli("check", "arm.toml", "--against", "latest").code) == (0, 0)
    assert sim.cli("export", "latest", "--output", "service", "--force").code == 0
    unit = (sim.folder / "service" / "arm.service").read_text()
    assert re.search(f'^ExecStart=.*"--memory=.* "tts" "{containers.IMAGE_ID}"\nExecStop=', unit, re.MULTILINE)

    (sim.stage / "engine" / "tagged").write_text("sha256:" + "3" * 64)
    checked = sim.cli("check", "arm.toml", "--against", "service")
    assert (checked.code, "the image went from sha256:1111" in checked.stdout) == (1, True)


def test_a_breach_stops_a_launched_container(sim, docker_run):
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
