"""Arms with a `url` or a `stop_command`: what is stopped, how often, and what the assessment admits to not seeing."""

import socket

import pytest
from simulator.driver import PATIENCE_S, free_port, rows_of, step, wait_until
from simulator.mishaps import (
    HOLD,
    aftermath,
    amend_ledger,
    causes,
    guard_of,
    kill_both,
    recover,
    trapped,
)

from campaign.arms.resolve import resolve_arm
from campaign.supervisor.plan import plan_run
from campaign.support.errors import CampaignError

pytestmark = pytest.mark.long

BREACH = [step("host", grow_swap_mib=513), step("hang")]


def stop_command(sim, server, action="kill -9 {pid}"):
    return ["sh", "-c", f"echo \"stop$TOKEN\" >> '{sim.stage}/stops'; " + action.format(pid=server.pid)]


def stops(sim):
    return (sim.stage / "stops").read_text().split() if (sim.stage / "stops").exists() else []


def running(sim, action=None):
    """A server that is up before the run. Returns its process, and an arm's [server]."""
    server, port = sim.start_outside_server()
    table = {"command": None, "url": f"http://127.0.0.1:{port}"}
    return server, table | ({"stop_command": stop_command(sim, server, action)} if action else {})


def container(sim):
    """A server that the arm's command starts without being its parent, as `docker run -d` does."""
    sim.script("startup", step("wait_for", name="started"))
    server = sim.spawn(sim.server_command(port := free_port()))
    return {"command": ["touch", f"{sim.stage}/started"], "port": port, "stop_command": stop_command(sim, server)}


def held(sim, table):
    run = sim.start("run", sim.arm(server=table))
    sim.reached("held")
    return run


def test_a_running_server_is_measured_tried_and_left_up(sim):
    sim.host(trials=True)
    sim.script("every", step("allocate", mib=4))
    server, table = running(sim)
    result = sim.cli("run", sim.arm(server=table, gates={"max_server_memory": "1GiB"}), "--json")
    gate = result.json["resource_gate"]

    assert (result.code, server.poll(), sim.cli("verify", "latest").code) == (0, None, 0)
    # The leak leaves no room for the texts that would show it to be no bridge.
    assert [found["status"] for found in gate["gates"]] == ["pass", "pass", "not_evaluated"]
    assert gate["max_observed_server_memory_bytes"] > 100 * 2**20
    assert (gate["managed_down_exit_code"], gate["startup_transient_peaks_observed"]) == (None, False)
    assert result.json["trials"]["memory_growth"]["status"] == "fail"
    assert "the trials send it" in result.stderr


def test_a_running_server_beyond_its_gate_is_a_resource_stop_and_is_said_to_be_left_alone(sim):
    sim.script("startup", step("allocate", mib=96))
    server, table = running(sim)
    result = sim.cli("run", sim.arm(server=table, gates={"max_server_memory": "64MiB"}))
    assessment = sim.assessment

    assert (result.code, server.poll(), assessment["promotion"]["status"]) == (3, None, "rejected")
    assert len(rows_of(sim.latest / "cases.jsonl")) == 1
    assert assessment["outcome_reason"].endswith("at the cold request; the server was left running")
    assert assessment["resource_gate"]["breach"]["reaction_ms"] is None
    assert ("leaving the server running" in result.stderr, "stopping the server" in repr(result)) == (True, False)


def test_an_address_where_nothing_listens_is_told_of(sim):
    arm = sim.arm(server={"command": None, "url": f"http://127.0.0.1:{free_port()}"})
    assert "nothing listens at server.url; a run waits 120 s" in sim.cli("check", arm).stderr


def test_a_breach_stops_the_requests_and_not_a_server_that_is_not_ours(sim):
    sim.script(2, *BREACH)
    server, table = running(sim)
    assert (sim.cli("run", sim.arm(server=table)).code, server.poll(), len(sim.requests)) == (3, None, 3)


def test_recovery_leaves_a_url_arms_server_up(sim):
    sim.script(2, *HOLD)
    server, table = running(sim)
    kill_both(held(sim, table))
    assert (recover(sim), server.poll(), sim.cli("verify", "latest").code) == (["sealed"], None, 0)


def test_a_url_arms_server_that_dies(sim):
    sim.script(2, step("exit"))
    assert sim.run(server=running(sim)[1]).code == 4
    assert causes(aftermath(sim, "incomplete-server")) == ["server_lost"]


def test_a_breach_runs_a_url_arms_stop_command(sim):
    sim.script(2, *BREACH)
    assert sim.run(server=running(sim, "kill -9 {pid}")[1]).code == 3
    assert (aftermath(sim, "incomplete-resource")["resource_gate"]["managed_down_exit_code"], stops(sim)) == (
        0,
        ["stop"],
    )


def test_a_server_that_the_command_starts_elsewhere_is_measured_and_stopped(sim):
    sim.script(1, step("allocate", mib=64))
    assert sim.run(server=container(sim)).code == 0
    assessment = aftermath(sim, "complete", kept=3)
    gate = assessment["resource_gate"]
    assert (gate["managed_down_exit_code"], stops(sim)) == (0, ["stop"])
    assert gate["max_observed_server_memory_bytes"] > 64 * 2**20


@pytest.mark.parametrize("killed", ["guard", "supervisor", "both"])
def test_whoever_is_left_runs_the_stop_command_once_with_its_secret(sim, killed):
    sim.env["TOKEN"] = "-secret-token"
    sim.script(2, *HOLD)
    run = held(sim, container(sim) | {"pass_env": ["TOKEN"]})
    assert all(b"secret-token" not in path.read_bytes() for path in sim.home.rglob("*.jsonl"))
    {"guard": guard_of(run).kill, "supervisor": run.kill, "both": lambda: kill_both(run)}[killed]()
    run.wait(PATIENCE_S)

    assert recover(sim) == ([] if killed == "guard" else ["sealed"])
    gate = aftermath(sim, recovered=killed != "guard")["resource_gate"]
    assert (gate["managed_down_exit_code"], stops(sim)) == (0, ["stop-secret-token"])


def test_a_server_started_again_before_recovery_is_not_blamed_on_the_teardown(sim):
    sim.script(2, *HOLD)
    server, table = running(sim, "kill -9 {pid}")
    run = held(sim, table)
    guard = guard_of(run)
    run.kill()
    server.wait(PATIENCE_S)
    wait_until(lambda: not guard.is_running() or guard.status() == "zombie", "the guard to end")
    with socket.create_server(("127.0.0.1", int(table["url"].rpartition(":")[2]))):
        assert recover(sim) == ["sealed"]
    assert (sim.assessment["resource_gate"]["managed_down_exit_code"], stops(sim)) == (None, ["stop"])


def test_a_repeated_recovery_does_not_repeat_the_stop_command(sim):
    sim.script(2, *HOLD)
    kill_both(held(sim, container(sim)))
    assert trapped(sim, "SIGKILL", "subprocess.Popen", "supervisor.seal_watchdog", "recover").code == -9
    assert (recover(sim), stops(sim)) == (["sealed"], ["stop"])
    assert aftermath(sim, recovered=True)["resource_gate"]["managed_down_exit_code"] == 0


def test_after_a_reboot_the_stop_command_is_not_run(sim):
    sim.script(2, *HOLD)
    kill_both(held(sim, container(sim)))
    amend_ledger(sim, boot="an earlier boot")
    assert (recover(sim), stops(sim), len(sim.survivors())) == (["sealed"], [], 1)


def test_nothing_is_stopped_when_nothing_was_launched(sim):
    (launcher := sim.folder / "launcher").write_text("#!/no/such/interpreter\n")
    launcher.chmod(0o755)
    result = sim.cli("run", sim.arm(server=container(sim) | {"command": [str(launcher)]}), "--json")
    assert (result.code, causes(result.json), stops(sim)) == (4, ["launch_failed"], [])


def test_a_launcher_that_gives_up_while_its_server_loads_has_that_stopped(sim):
    found = sim.cli("run", sim.arm(server=container(sim) | {"command": ["false"]}), "--json").json
    assert (stops(sim), found["resource_gate"]["managed_down_exit_code"]) == (["stop"], 0)


def test_a_stop_command_that_leaves_the_server_up_is_no_clean_teardown(sim):
    result = sim.cli("run", sim.arm(server=running(sim, "true")[1]), "--json")
    assert result.json["resource_gate"]["managed_down_exit_code"] == 1
    assert any("look for it by hand" in words for words in result.json["limitations"])


def test_a_slow_stop_command_is_not_taken_for_a_pause(sim):
    sim.script(2, *HOLD)
    run = held(sim, running(sim, "sleep 3.3; kill -9 {pid}")[1])
    guard_of(run).kill()
    assert sim.finish(run).code == 5
    assert causes(aftermath(sim)) == ["guard_lost"]


def test_a_port_is_refused_if_it_answers_even_where_it_can_be_bound(sim, monkeypatch):
    """macOS lets a socket bind 127.0.0.1 beside a listener on every interface."""
    _, port = sim.start_outside_server()
    resolved = resolve_arm(str(sim.arm(server={"port": port, "stop_command": ["true"]})), {})
    monkeypatch.setattr(socket.socket, "bind", lambda *_: None)
    with pytest.raises(CampaignError, match=f"port {port}: something already listens there"):
        plan_run(resolved)
