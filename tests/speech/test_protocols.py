"""A protocol is one module and one line in the listing. All else follows from those."""

import asyncio
import socket
import subprocess
import sys

import pytest
from simulator.answers import engine_at
from simulator.driver import free_port, rows_of

from campaign.speech.exchange import Exchange

PROGRAM = [sys.executable, "-m", "simulator.line_protocol"]
LINE = {"protocol": "line"}


def campaign(sim, *arguments):
    return sim.finish(sim.spawn([*PROGRAM, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))


def server(sim, *, loading, **more):
    return {"command": [*PROGRAM, "serve", "{port}", loading], "env": {"PYTHONPATH": sim.env["PYTHONPATH"]}} | more


def test_a_listed_protocol_is_waited_for_timed_and_put_under_load(sim):
    load = {"concurrency": [2], "duration_s": 0.5, "warmup_s": 0}
    result = campaign(sim, "run", sim.arm(server=server(sim, loading=3), request=LINE, load=load), "--json")

    assert (result.code, result.json["tts"]["successful_warm_cases"]) == (0, 3), result
    assert all(row["ttfa_ms"] > 0 and row["audio_s"] > 0 for row in rows_of(sim.latest / "cases.jsonl"))
    requests = [row for row in rows_of(sim.latest / "load.jsonl") if "case_id" in row]
    assert requests
    assert not any(row.get("failure") for row in requests)
    assert sim.cli("verify", "latest").code == 0  # by a release that does not know the protocol


def test_a_listed_protocol_says_why_its_server_is_not_ready(sim):
    arm = sim.arm(server=server(sim, loading=10**6, ready_timeout_s=6), request=LINE)
    assert "not ready in 6 s: it is still loading" in campaign(sim, "run", arm, "--json").stdout


@pytest.mark.parametrize(
    ("url", "tables", "code", "words"),
    [
        ("tcp://127.0.0.1:1", {"request": LINE}, 0, '{"say": "..."}'),
        ("tcp://127.0.0.1:1", {"request": LINE | {"path": "/a"}}, 2, "this protocol has no paths"),
        ("tcp://127.0.0.1:1", {"request": LINE, "compatibility": {"streaming_probe": True}}, 2, "is for HTTP"),
        ("tcp://127.0.0.1:1", {}, 2, 'for tcp://, set request.protocol to "wyoming"'),
        ("tcp://127.0.0.1", {"request": LINE}, 2, "should end in its port"),
        ("tcp://127.0.0.1:1", {"request": LINE, "attestation": {"path": "/a"}}, 2, "a server that speaks HTTP"),
        ("tcp://127.0.0.1:1", {"request": LINE | {"words_per_s": 5}}, 2, "sends a text whole"),
        ("http://127.0.0.1:1", {"request": {"protocol": "grpc"}}, 2, "'line'"),
    ],
)
def test_a_listed_protocol_decides_what_an_arm_may_say(sim, url, tables, code, words):
    url = url.replace("1:1", f"1:{free_port()}")  # `check` looks for a server there
    result = campaign(sim, "check", sim.arm(server={"command": None, "url": url}, **tables))
    assert (result.code, words in " ".join((result.stdout + result.stderr).split())) == (code, True), result


def test_validating_an_arm_loads_no_heavy_library():
    program = (
        "import sys; from campaign.arms.model import PROTOCOLS, Request, engine_for\n"
        "Request(); list(map(engine_for, PROTOCOLS))\n"
        "print(*{'httpx', 'numpy', 'websockets'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


@pytest.mark.parametrize("protocol", ["openai", "openai-ws", "wyoming"])
def test_a_cancelled_request_drops_its_connection(protocol):
    async def cancel_a_request(listener):
        loop = asyncio.get_running_loop()
        engine = engine_at(f"http://127.0.0.1:{listener.getsockname()[1]}", protocol)
        async with engine.connected(print), asyncio.timeout(60):
            speaking = asyncio.create_task(engine.speak({}, "Hi.", Exchange(), timeout_s=600))
            with (await loop.sock_accept(listener))[0] as connection:
                await loop.sock_recv(connection, 1)
                speaking.cancel()
                while await loop.sock_recv(connection, 4096):
                    pass
            await asyncio.wait([speaking])
            return speaking.cancelled()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        assert asyncio.run(cancel_a_request(listener))
