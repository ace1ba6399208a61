"""`[[neighbours]]`: their latency is in the trace, and one that falls silent stops the run."""

import base64
import json
import signal
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from simulator.driver import free_port, rows_of, step, wait_until
from simulator.mishaps import aftermath

from campaign.arms.secrets import masked_overrides

LOGIN = "Basic " + base64.b64encode(b"me:hunter2").decode()
SECRETS = ("hunter2", "in-the-path", "in-the-query")


@pytest.fixture
def service(sim):
    """An arm's table for a service that hangs, or gives 502, once the simulated server has left a mark of that name."""
    over = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if (sim.stage / "hang").exists():
                over.wait()
                return
            is_asked_rightly = self.path.endswith("=in-the-query") and self.headers["Authorization"] == LOGIN
            self.send_error(404 if is_asked_rightly and not (sim.stage / "502").exists() else 502)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield {"url": f"http://me:hunter2@127.0.0.1:{server.server_port}/in-the-path?k=in-the-query"}
        over.set()
        server.shutdown()


def test_a_sound_neighbours_latency_is_recorded_and_its_url_is_not(sim, service):
    plain = {"url": "tcp://" + service["url"].partition("@")[2].partition("/")[0]}
    result = sim.run(neighbours=[service, plain])
    found = result.json["resource_gate"]["neighbours"]
    readings = [row["neighbours"][0] for row in rows_of(sim.latest / "resource-trace.jsonl") if "neighbours" in row]

    assert (result.code, [each["status"] for each in found]) == (0, ["pass", "pass"])
    assert found[0]["first_latency_ms"] == next(each["latency_ms"] for each in readings if each["latency_ms"])
    assert "neighbour 2 (port" in sim.cli("show", "latest").stdout
    kept = b"".join(path.read_bytes() for path in sim.latest.rglob("*") if path.is_file()) + repr(result).encode()
    assert [secret for secret in SECRETS if secret.encode() in kept] == []


@pytest.mark.parametrize(
    ("case", "steps"),
    [(2, [step("mark", name="hang"), step("hang")]), (3, [step("mark", name="502")])],  # the last just as the run ends
)
def test_a_neighbour_that_stops_answering_is_a_resource_stop(sim, service, case, steps):
    sim.script(case, *steps)
    assert sim.run(neighbours=[service | {"timeout_s": 2}]).code == 3
    assessment = aftermath(sim, "incomplete-resource", kept=1 if case == 2 else 3)
    gate = assessment["resource_gate"]

    assert (gate["stop_reason"], gate["neighbours"][0]["status"]) == ("neighbour_stopped_answering", "fail")
    assert (gate["breach"]["caused_by"], assessment["promotion"]["status"]) == (None, "pending")
    assert "memory" not in json.dumps(assessment["promotion"]["blockers"])


def test_a_frozen_service_is_silent_though_its_port_accepts_and_one_that_never_reacts_is_not(sim):
    sim.script(2, step("mark", name="held"), step("hang"))
    service, port = sim.start_outside_server()
    with socket.create_server(("127.0.0.1", 0)) as mute:
        tables = [{"url": f"tcp://127.0.0.1:{each}", "timeout_s": 2} for each in (mute.getsockname()[1], port)]
        run = sim.start("run", sim.arm(neighbours=tables, request={"timeout_s": 30}), "--json")
        sim.reached("held")
        trace = sim.latest / "resource-trace.jsonl"
        wait_until(lambda: any(row["neighbours"][1]["latency_ms"] for row in rows_of(trace) if "neighbours" in row))
        service.send_signal(signal.SIGSTOP)
        gate = sim.finish(run).json["resource_gate"]
    assert [each["status"] == "fail" for each in gate["neighbours"]] == [False, True]


def test_a_server_that_leaves_a_neighbour_no_memory_is_rejected(sim, service):
    sim.script(2, step("host", free_percentage=16), step("mark", name="502"), step("hang"))
    assert sim.run(neighbours=[service | {"timeout_s": 2}]).json["promotion"]["status"] == "rejected"


def test_a_neighbour_that_is_down_at_the_baseline_refuses_the_run(sim):
    result = sim.cli("run", sim.arm(neighbours=[{"url": f"http://127.0.0.1:{free_port()}/in-the-path"}]))
    assert (result.code, "neighbour 1 (port" in result.stderr, sim.runs.exists()) == (2, True, False)
    assert "in-the-path" not in result.stderr


def test_an_override_publishes_neither_a_login_nor_a_query():
    url = "http://me:hunter2@127.0.0.1:1/health?k=in-the-query"
    assert masked_overrides({"neighbours": [{"url": url}]}) == {
        "neighbours": [{"url": "http://me:[secret]@127.0.0.1:1/health?[secret]"}]
    }
