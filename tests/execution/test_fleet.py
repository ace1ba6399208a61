"""Sweeps on a real Dask scheduler and real workers, on loopback."""

import asyncio
import json
import logging
import os
import shutil
import signal
import socket
import subprocess
import zipfile
from datetime import UTC, datetime
from pathlib import Path

import pytest
from simulator.driver import step, wait_until
from simulator.fleet import Fleet
from simulator.paths import FIXTURES

from campaign.arms.resolve import resolve_arm
from campaign.custody.collect import collect_run
from campaign.evidence.signatures import allowed_signers
from campaign.execution.fleet import cluster
from campaign.execution.fleet.agent import answer
from campaign.execution.fleet.portable_arm import pack, unpack
from campaign.execution.fleet.receive import receive
from campaign.support.errors import CampaignError

pytest.importorskip("distributed")
HOLD = [step("mark", name="busy"), step("wait_for", name="go")]
RELEASED = FIXTURES / "format-1"


def write_sweep(sim, voices, fleet="", **arm):
    sim.arm(cases=1, **arm)
    (sim.folder / "s.toml").write_text(f'base = "arm"\n[matrix]\nrequest.body.voice = {json.dumps([*voices])}\n{fleet}')


def sweep(fleet, *flags):
    return "sweep", "s.toml", "--cluster", fleet.address, "--settle", "0", "--json", *flags


def attempts(result, *keys):
    return [[tuple(attempt[key] for key in keys) for attempt in cell["attempts"]] for cell in result.json["cells"]]


def assessment(sim, run_id):
    return json.loads((sim.runs / run_id / "assessment.json").read_text())


@pytest.mark.dask
def test_a_killed_workers_cell_is_reported_and_its_rerun_is_a_new_attempt(sim):
    write_sweep(sim, "abc")
    sim.script(1, step("when", body={"voice": "b"}, steps=HOLD))
    fleet = Fleet(sim)
    workers = {name: fleet.worker(name) for name in ("one", "two")}
    fleet.joined(*workers)
    process = sim.start(*sweep(fleet))
    sim.reached("busy")

    def held():
        entry = json.loads((sim.runs / "s.sweep.json").read_text())["attempts"][-1]
        return entry["run_id"] and entry

    lost = wait_until(held, "the run to be on record")
    (survivor,) = workers.keys() - {victim := lost["worker"]}
    os.kill(workers[victim].pid, signal.SIGKILL)
    wait_until(lambda: list(sim.folder.glob(f"home-{victim}/attempts/*/runs/*/assessment.json")), "its run's seal")
    (sim.stage / "go").touch()
    result = sim.finish(process)

    assert (result.code, sim.survivors()) == (0, []), result
    assert attempts(result, "worker", "state") == [
        [(survivor, "sealed")],
        [(victim, "lost"), (survivor, "sealed")],
        [(survivor, "sealed")],
    ]
    assert f"the worker {victim} was lost" in result.stderr
    assert "attempt 2, after lost" in result.stderr
    assert "whoever can reach it can run commands" in result.stderr
    assert "any worker that joins this scheduler is trusted" in result.stderr
    assert "".join(request["body"]["voice"] for request in sim.requests if request["number"] == 1) == "abbc"
    runs = [assessment(sim, cell[-1][0]) for cell in attempts(result, "run_id")]
    assert [(a["run_id"], a["outcome"]) for a in runs[1]["earlier_attempts"]] == [(lost["run_id"], None)]
    assert "attempt 1 has no run here: lost" in " ".join(result.json["comparison"]["warnings"])

    fleet.worker(victim)
    fleet.joined(victim)
    again = sim.cli(*sweep(fleet))
    assert (again.code, attempts(again, "outcome")[1]) == (0, [("interrupted",), ("complete",)]), again
    runs.insert(1, assessment(sim, lost["run_id"]))
    spans = [moment for run in runs for moment in (run["started_at_utc"], run["assessed_at_utc"])]
    assert spans == sorted(spans), "two workers of one machine ran at once"
    (sim.folder / "signers").write_text(fleet.signers_line(victim))
    assert [sim.cli("verify", run["run_id"], "--signers", "signers").code for run in runs[:2]] == [1, 0]
    assert list(sim.folder.glob("home-*/attempts/*")) == []
    assert len(list((sim.home / "sources").iterdir())) == 3, "`remedy` could not find the arm of a cell"


@pytest.mark.dask
def test_cells_go_by_label_to_every_kind_of_trusted_host_with_its_own_secrets(sim):
    places = '[fleet]\nevery_kind = true\n[[fleet.place]]\nwhen = { request.body.voice = "b" }\nlabel = "big"\n'
    request = {"api_key_env": "TTS_KEY", "body": {"host": "{vars.host}"}}
    (sim.folder / "me.wav").write_bytes(b"a reference voice")
    (sim.folder / "cases.csv").write_text("id,text,request.ref_audio\na,Text number one.,me.wav\n")
    write_sweep(sim, "ab", places, request=request, vars={"host": ""}, corpus="cases.csv")
    sim.script(1, step("when", body={"voice": "a"}, steps=HOLD))
    fleet = Fleet(sim)
    for name in ("big", "small", "stranger"):
        fleet.worker(name, label=name, CAMPAIGN_MACHINE=name, CAMPAIGN_VAR_HOST=name, TTS_KEY=f"secret-of-{name}")
    (sim.folder / "signers").write_text(fleet.signers_line("big") + fleet.signers_line("small"))
    assert "pass --cluster ADDRESS" in sim.cli("sweep", "s.toml").stderr
    fleet.joined("big", "small", "stranger")

    process = sim.start(*sweep(fleet, "--signers", "signers"), env=sim.env | {"TTS_KEY": "secret-of-ours"})
    wait_until(lambda: sum(r["number"] == 2 for r in sim.requests) == 2, "two hosts to run at once")
    copies = {r["body"]["host"]: Path(r["body"]["ref_audio"]) for r in sim.requests}
    for host, copy in copies.items():
        assert (copy.is_relative_to(sim.folder / f"home-{host}"), copy.suffix) == (True, ".wav")
        assert copy.read_bytes() == b"a reference voice"
    (sim.stage / "go").touch()
    result = sim.finish(process)

    assert result.code == 0, result
    sent = [(r["body"]["voice"], r["body"]["host"], r["headers"]["authorization"]) for r in sim.requests]
    assert sorted(set(sent)) == [
        (voice, host, f"Bearer secret-of-{host}") for voice, host in (("a", "big"), ("a", "small"), ("b", "big"))
    ]
    assert attempts(result, "worker") == [[("big",)], [("small",)], [("big",)]]
    assert "the worker stranger gets no cells: its key is not in signers" in result.stderr
    assert result.json["presented_signers"] is None
    assert not any(copy.exists() for copy in copies.values())


@pytest.mark.dask
def test_over_tls_a_sweep_outlives_ctrl_c_and_a_kill_and_reports_a_missing_label_and_a_lost_scheduler(sim, program):
    def certified(name):
        subject = ("-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem", "-days", "1")
        make = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject]
        subprocess.run(make, cwd=sim.folder, check=True, capture_output=True)
        return "--tls-ca-file", "ours.pem", "--tls-cert", f"{name}.pem", "--tls-key", f"{name}.key"

    tls = certified("ours")
    write_sweep(sim, "ab", '[[fleet.place]]\nwhen = { request.body.voice = "b" }\nlabel = "absent"\n')
    sim.script(1, *HOLD)
    fleet = Fleet(sim, *tls)
    fleet.worker("one")
    assert fleet.address.startswith("tls://127.0.0.1:")
    refused = sim.cli(*sweep(fleet, *certified("another")))
    assert (refused.code, "--tls-ca-file" in refused.stderr, sim.requests) == (2, True, []), refused

    process = sim.start(*sweep(fleet, *tls))
    sim.reached("busy")
    process.send_signal(signal.SIGINT)
    stopped = sim.finish(process)
    assert (stopped.code, attempts(stopped, "outcome"), sim.survivors()) == (5, [[("interrupted",)], []], []), stopped

    (sim.stage / "busy").unlink()
    process = sim.start(*sweep(fleet, *tls))
    sim.reached("busy")
    process.kill()  # its run goes on, and the next sweep fetches it
    process.wait()
    (sim.stage / "go").touch()
    result = sim.cli(*sweep(fleet, *tls, "--worker-wait", "0"))
    assert (result.code, attempts(result, "outcome")) == (2, [[("interrupted",), ("complete",)], []]), result
    assert "no TLS" not in result.stderr
    assert "gave up waiting for a worker with the label 'absent'" in result.stderr

    write_sweep(sim, "c")
    (sim.stage / "busy").unlink()
    (sim.stage / "go").unlink()
    process = sim.start(*sweep(fleet, *tls))
    sim.reached("busy")
    fleet.scheduler.kill()
    result = sim.finish(process)

    assert (result.code, result.json["finished"], "when it is back" in result.stderr) == (5, False, True), result
    wait_until(lambda: list(sim.folder.glob("home-one/attempts/*/runs/*/assessment.json")), "the run's seal")
    assert sim.survivors() == []


def test_a_scheduler_that_does_not_answer_is_named_and_dask_says_nothing(monkeypatch):
    async def connect(address):
        async with cluster.connected(address, cluster.Tls(None, None, None)):
            pass

    monkeypatch.setattr(cluster, "_CONNECT_S", 0.2)
    with socket.socket() as ours:  # bound, so that nobody else can have it, and not listening
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(CampaignError, match=f"no Dask scheduler answered at {address}"):
            asyncio.run(connect(address))
        with pytest.raises(CampaignError, match="needs a certificate; pass --tls-ca-file"):
            asyncio.run(connect(address.replace("tcp", "tls")))
    assert not logging.getLogger("distributed.client").isEnabledFor(logging.ERROR)


def test_a_worker_of_another_release_does_nothing():
    reply = json.loads(asyncio.run(answer(json.dumps({"version": "0.0.0", "call": "later", "arguments": []}))))
    assert "and the sweep has 0.0.0" in reply["error"]


def test_a_host_uses_its_own_copy_of_the_arms_folder_and_refuses_one_that_differs(tmp_path, monkeypatch):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    (ours / "arms").mkdir(parents=True)
    (ours / "arms/model.bin").write_text("weights")
    (ours / "arms/bare.toml").write_text('[server]\ncommand = ["{python}", "-m", "installed"]\npass_env = ["TOKEN"]\n')
    (ours / "arms/serve.py").write_text("pass")
    (ours / "arms/base.toml").write_text('server.command = ["{python}", "serve.py"]\nassets.model.path = "model.bin"\n')
    (ours / "arms/arm.toml").write_text('extend = "base.toml"\nrequest.body.voice = "a"\n')
    monkeypatch.setenv("CAMPAIGN_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TOKEN", "never-sent")
    monkeypatch.chdir(ours)
    sent = {}
    for name in ("arm", "bare"):
        resolved = resolve_arm(f"arms/{name}.toml", {}).with_assets()
        sha256 = resolved.frozen().resolved_tts_configuration_sha256
        sent[name] = pack(resolved, sha256, {})
    ours.rename(theirs)
    (private := tmp_path / "private").mkdir()

    monkeypatch.chdir(tmp_path)
    assert unpack(sent["bare"], private).path.parent == private
    with pytest.raises(CampaignError, match="which this host lacks"):
        unpack(sent["arm"], private)
    monkeypatch.chdir(theirs)
    assert unpack(sent["arm"], private).assets["model"].path == theirs / "arms/model.bin"
    for name, words in (("model.bin", r"assets \(model\) is not the sweep's"), ("serve.py", "py is not the sweep's")):
        (theirs / "arms" / name).write_text("another")
        with pytest.raises(CampaignError, match=words):
            unpack(sent["arm"], private)
    (theirs / "arms/serve.py").unlink()
    with pytest.raises(CampaignError, match=r"serve\.py, which this host lacks"):
        unpack(sent["arm"], private)
    assert "never-sent" not in sent["bare"].model_dump_json()
    monkeypatch.delenv("TOKEN")
    with pytest.raises(CampaignError, match="lacks TOKEN"):
        unpack(sent["bare"], private)


def test_nothing_is_unpacked_from_a_run_that_is_not_the_one_asked_for(sim):
    run = json.loads((RELEASED / "complete/assessment.json").read_text())
    collect_run(RELEASED / "complete", sim.folder / "run.zip", public=False)
    (inbox := sim.folder / "inbox").mkdir()
    wanted = {
        "signer": next(iter(allowed_signers(RELEASED / "signers", datetime.now(UTC)))),
        "sha256": run["resolved_tts_configuration_sha256"],
        "run_id": run["run_id"],
    }
    for change in ({"signer": b"another key"}, {"sha256": "0" * 64}, {"run_id": "another"}):
        with pytest.raises(CampaignError, match=r"unknown signer|not the run that was asked for"):
            receive(sim.folder / "run.zip", inbox, **wanted | change)
    for name in ("../outside", "extra"):
        with zipfile.ZipFile(shutil.copy(sim.folder / "run.zip", sim.folder / "odd.zip"), "a") as archive:
            archive.writestr(name, "x")
        with pytest.raises(CampaignError, match=name):
            receive(sim.folder / "odd.zip", inbox, **wanted)
    assert list(inbox.iterdir()) == []

    assert (
        sim.cli("verify", receive(sim.folder / "run.zip", inbox, **wanted), "--signers", RELEASED / "signers").code == 0
    )


@pytest.mark.dask
def test_a_variable_that_the_sweep_varies_outranks_the_workers_own(sim):
    sim.arm(cases=1, vars={"who": ""}, server={"env": {"WHO": "{vars.who}"}})
    (sim.folder / "s.toml").write_text('base = "arm"\n[matrix]\nvars.who = ["amy", "bob"]\n')
    fleet = Fleet(sim)
    fleet.worker("one", CAMPAIGN_VAR_WHO="eve")
    fleet.joined("one")
    runs = [sim.runs / run_id for [(run_id,)] in attempts(sim.cli(*sweep(fleet)), "run_id")]
    assert [json.loads((run / "runtime.json").read_text())["variables"]["who"] for run in runs] == ["amy", "bob"]
