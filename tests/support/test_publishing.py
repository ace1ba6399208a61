"""No secret and no listener's name reaches a published file or page. Every key here is made up."""

import base64
import io
import json
import re
import shutil
import zipfile

import httpx
import pytest
from simulator.daemon import start_daemon
from simulator.driver import PATIENCE_S, Sim, step
from simulator.fleet import Fleet
from simulator.listeners import CASES, NEGATION, Listen, arm_and_control, copy_machine, flag
from simulator.paths import FIXTURES

import campaign
from campaign.arms.resolve import resolve_arm
from campaign.custody.collect import collect_run
from campaign.custody.history import server_key
from campaign.supervisor.attempts import earlier_attempts
from campaign.support.errors import CampaignError

OLD = FIXTURES / "secrets-2"
MARK = "madeup"  # in every secret, so that a part of one is noticed too
WAYS = ("env", "query", "login", "argument", "body", "variable", "shell", "override", "setup", "ready")
KEYS = {way: f"{way}-{MARK}-{MARK}-words" for way in WAYS}
LOGIN = base64.b64encode(f"me:{KEYS['login']}".encode()).decode()
ECHO = " ".join([*KEYS.values(), LOGIN])
FLAGS = ("--var", f"k={KEYS['variable']}", "--set", f"request.body.access_token={KEYS['override']}")


def leaky_arm(sim):
    """Gives the server a secret in every way, and has it repeat them all."""
    sim.env["CAMPAIGN_VAR_KEY"] = KEYS["shell"]
    setup_path = f"/load?token={KEYS['setup']}"
    sim.script("startup", step("say", text=ECHO), step("route", path=setup_path), step("dump_environment"))
    sim.script(2, step("answer", status=401, text=ECHO))
    arguments = ["--api-key", KEYS["argument"], f"https://me:{KEYS['login']}@proxy.example", "--token", "{vars.k}"]
    return sim.arm(
        server={
            "command": [*sim.server_command(), *arguments],
            "env": {"OPENAI_API_KEY": KEYS["env"], "UPSTREAM": "{vars.key}"},
            "ready_path": f"/health?key={KEYS['ready']}",
            "setup": [{"path": setup_path}],
        },
        request={"path": f"/speak?token={KEYS['query']}", "body": {"api_key": KEYS["body"], "max_tokens": 512}},
        vars={"key": "", "k": ""},
    )


def leaks(contents, words=(MARK, LOGIN[:20])):
    """The names of those that hold one of the words."""
    return [name for name, content in contents.items() if any(word.encode() in content for word in words)]


def files_in(folder):
    return {str(path): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def unzipped(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def reports_of(sim, *runs):
    for suffix in ("html", "md", "csv"):
        assert sim.cli("report", *runs, "--output", f"reports/report.{suffix}", "--signers", OLD / "signers").code == 0
    return files_in(sim.folder / "reports")


def browser(sim):
    origin, token = start_daemon(sim, "--http", "127.0.0.1:0").web_url.split("/?token=")
    headers = {"authorization": f"Bearer {token}"}
    return httpx.Client(base_url=origin, headers=headers, timeout=PATIENCE_S, trust_env=False)


def pages_of(client, run):
    paths = ("/", "/metrics", f"/runs/{run.name}", f"/runs/{run.name}/custody")
    with client.stream("GET", f"/runs/{run.name}/events") as stream:  # it never ends, and its first event is whole
        event = next(line for line in stream.raise_for_status().iter_lines() if line.startswith("data:"))
    return {path: client.get(path).raise_for_status().content for path in paths} | {"events": event.encode()}


@pytest.fixture(scope="module")
def leaky(tmp_path_factory):
    sim = Sim(tmp_path_factory.mktemp("leaky"))
    sim.result = sim.cli("run", leaky_arm(sim), *FLAGS)
    yield sim
    sim.close()


def test_the_server_gets_each_secret_as_it_was_typed(leaky):
    sent, env = leaky.requests[0], json.loads((leaky.stage / "environment.json").read_text())["env"]

    assert (env["OPENAI_API_KEY"], env["UPSTREAM"]) == (KEYS["env"], KEYS["shell"])
    assert sent["path"] == f"/speak?token={KEYS['query']}"
    assert (sent["body"]["api_key"], sent["body"]["access_token"]) == (KEYS["body"], KEYS["override"])


def test_no_file_of_the_run_and_no_screen_holds_one(leaky):
    assert leaks(files_in(leaky.latest)) == []
    assert MARK not in leaky.result.stdout + leaky.result.stderr
    assert (leaky.latest / "server.log").read_text().split() == ["[secret]"] * 10 + ["[secret]=="]
    request = json.loads((leaky.latest / "arm.json").read_text())["configuration"]["request"]
    assert (request["path"], request["body"]["max_tokens"]) == ("/speak?token=[secret]", 512)


def test_the_public_copy_verifies_with_its_verdict_recomputed(leaky):
    assert leaky.cli("collect", "latest", "--public", "--output", "public.zip").code == 0
    verified = leaky.cli("verify", "public.zip", "--allow-withheld", "--json")

    assert (verified.code, verified.json["verdict"]["status"]) == (0, "pass")
    assert leaks(unzipped((leaky.folder / "public.zip").read_bytes()) | reports_of(leaky, "latest")) == []


def test_the_daemon_shows_and_hands_out_none(leaky):
    with browser(leaky) as client:
        bundle = unzipped(client.get(f"/runs/{leaky.latest.name}/bundle.zip").content)
        assert leaks(pages_of(client, leaky.latest) | bundle) == []
    assert "server.log" in bundle


def test_check_says_what_it_takes_for_secret_and_shows_none(sim):
    checked = sim.cli("check", leaky_arm(sim), *FLAGS)
    said = " ".join(checked.stdout.split()).partition("Secrets found in: ")[2].partition(" SHA-256")[0]

    assert (checked.code, checked.stderr, MARK in checked.stdout) == (0, "", False)
    assert set(said.split(", ")) == {
        *("server.command[6]", "server.command[7]", "server.env.OPENAI_API_KEY", "server.ready_path"),
        *("server.setup[0].path", "request.path", "request.body.api_key", "request.body.access_token"),
        *("vars.key", "vars.k"),
    }
    assert "none found" in sim.cli("check", sim.arm()).stdout


@pytest.mark.parametrize("server", [{"ready_path": "/up?token={}"}, {"setup": [{"path": "/load?token={}"}]}])
def test_a_stop_that_names_a_route_leaves_its_token_out(sim, server):
    server = json.loads(json.dumps(server).replace("{}", KEYS["query"])) | {"ready_timeout_s": 3}
    sim.script("startup", step("readiness", status=503), step("route", path=f"/load?token={KEYS['query']}", status=500))
    result = sim.run(server=server | ({"ready_timeout_s": 100} if "setup" in server else {}))

    assert result.json["outcome"] == "incomplete-server"
    assert leaks(files_in(sim.latest)) == []


def test_a_log_with_a_secret_of_the_servers_own_is_masked_on_the_page_and_left_out_of_the_download(sim):
    sim.script(1, step("say", text=f"config: api_key={KEYS['env']}"), step("exit", code=1))
    sim.run()
    with browser(sim) as client:
        pages = pages_of(client, sim.latest)
        bundle = unzipped(client.get(f"/runs/{sim.latest.name}/bundle.zip").content)

    assert b"config: api_key=[secret]" in pages[f"/runs/{sim.latest.name}"]
    assert (leaks(pages | bundle), "server.log" in bundle, "events.jsonl" in bundle) == ([], False, True)


def test_a_secret_in_a_clips_tags_is_overwritten_and_the_clip_still_counts(sim):
    sim.script("every", step("tagged_answer", comment=KEYS["body"]))
    result = sim.run(cases=1, request={"body": {"api_key": KEYS["body"]}})

    assert (result.json["outcome"], leaks(files_in(sim.latest))) == ("complete", [])
    assert b"*" * len(KEYS["body"]) in (sim.latest / "audio/request-0002.source.wav").read_bytes()


@pytest.mark.parametrize(
    ("arm", "cause"),
    [
        ({"server": {"env": {"DB_PASSWORD": "hunter2"}}}, r"server\.env\.DB_PASSWORD is masked, but so easy"),
        ({"server": {"env": {"DB": "postgres://me:Summer2024!@localhost/db"}}}, r"env\.DB is masked, but so easy"),
        ({"request": {"body": {"pin": 20261229}}}, r"arm\.json \(configuration\.request\.body\.pin\)"),
        ({"corpus": "keyed.jsonl"}, r"corpus\.jsonl \(request\.api_key\).*Move it"),
    ],
)
def test_a_secret_that_masking_cannot_protect_is_warned_of_and_never_published(sim, arm, cause):
    (sim.folder / "keyed.jsonl").write_text(
        json.dumps({"id": "a", "text": "Hi.", "request": {"api_key": KEYS["body"]}})
    )
    result = sim.run(cases=1, **arm)

    assert (result.code, "`collect --public` will refuse the run" in result.stderr) == (0, True)
    with pytest.raises(CampaignError, match=cause):
        collect_run(sim.latest, sim.folder / "public.zip", public=True)
    assert not (sim.folder / "public.zip").exists()


def test_a_hash_that_would_confirm_a_guess_at_a_password_is_in_no_report_comparison_or_page(sim):
    runs, hashes = [], []
    for password in ("hunter2", "hunter3"):
        assessment = sim.run(cases=1, server={"env": {"DB_PASSWORD": password}}).json
        runs.append(sim.runs / assessment["run_id"])
        hashes += [assessment[key][:6].encode() for key in ("resolved_tts_configuration_sha256", "fingerprint_sha256")]
    compared = sim.cli("compare", *runs, "--json")
    shown = {"compare": compared.stdout.encode()}
    for suffix in ("html", "md", "csv"):
        assert sim.cli("report", *runs, "--output", f"report.{suffix}").code == 0
        shown[suffix] = (sim.folder / f"report.{suffix}").read_bytes()
    with browser(sim) as client:
        shown |= pages_of(client, runs[0])
        assert client.get(f"/runs/{runs[0].name}/assessment.json").status_code == 409

    assert len(compared.json["configurations"]) == 2
    words = {name: re.findall(rb"\b[0-9a-f]{6}", content) for name, content in shown.items()}
    assert [name for name in shown if set(hashes) & set(words[name])] == []


def test_an_error_that_repeats_a_cases_file_is_published_without_its_name_or_content(sim):
    (clip := sim.folder / "private clients" / "Zo\u00eb Quist.wav").parent.mkdir()
    clip.write_bytes(b"RIFF" + bytes(range(256)))
    case = {"id": "a", "text": "Hi.", "request": {"ref_audio": str(clip)}}
    (sim.folder / "voices.jsonl").write_text(json.dumps(case))
    encoded = base64.b64encode(clip.read_bytes()).decode()
    echo = json.dumps({"input": encoded, "path": str(clip), "uri": clip.as_uri(), "why": "short"})
    sim.script(1, step("answer", status=422, text=f"{clip.name} is bad: {echo}"))
    sim.run(corpus="voices.jsonl")
    collect_run(sim.latest, sim.folder / "public.zip", public=True)

    published = unzipped((sim.folder / "public.zip").read_bytes())
    assert leaks(published, ["Quist", "clients", encoded[:20]]) == []
    message = json.loads(published["cases.jsonl"].splitlines()[1])["failure"]["message"]
    masked = {"input": "[file]", "path": "[file]", "uri": "file://[file]", "why": "short"}
    assert message == f"HTTP 422: [file] is bad: {json.dumps(masked)}"


def test_a_login_with_an_ordinary_password_is_hidden_whole_and_published(sim):
    login = "alice:hunter22@proxy.example:3128"
    sim.script(1, step("answer", status=502, text=f"cannot reach http://{login}"))
    result = sim.run(cases=1, server={"command": [*sim.server_command(), f"--proxy=http://{login}"]})
    collect_run(sim.latest, sim.folder / "public.zip", public=True)

    published = unzipped((sim.folder / "public.zip").read_bytes())
    assert (leaks(published, ["alice", "hunter22", "proxy.example"]), "refuse" in result.stderr) == ([], False)
    assert b"--proxy=http://[secret]" in published["arm.json"]


@pytest.mark.dask
def test_a_fleet_sweep_shows_and_keeps_none(sim):
    pytest.importorskip("distributed")
    leaky_arm(sim)
    (sim.folder / "s.toml").write_text('base = "arm"\n[matrix]\nrequest.body.voice = ["a", "b"]\n')
    fleet = Fleet(sim)
    fleet.worker("one")
    fleet.joined("one")
    swept = sim.cli("sweep", "s.toml", "--cluster", fleet.address, "--settle", "0", "--json", *FLAGS)

    assert [[attempt["state"] for attempt in cell["attempts"]] for cell in swept.json["cells"]] == [["sealed"]] * 2
    assert MARK not in swept.stdout + swept.stderr
    kept = files_in(sim.runs) | files_in(sim.home / "verdicts") | files_in(sim.folder / "home-one/verdicts")
    assert leaks(kept | {path.name: path.read_bytes() for path in sim.folder.glob("*.log")}) == []


def test_a_short_secret_in_a_variable_and_a_text_about_passwords_can_be_published(sim):
    (sim.folder / "texts.jsonl").write_text(json.dumps({"id": "a", "text": "Your password: abc123, and PIN=4711."}))
    sim.run("--var", "p=hunter2", corpus="texts.jsonl", server={"env": {"DB_PASSWORD": "{vars.p}"}}, vars={"p": ""})
    collect_run(sim.latest, sim.folder / "public.zip", public=True)

    assert leaks(unzipped((sim.folder / "public.zip").read_bytes()), ["hunter2"]) == []


def test_a_sweep_over_keys_names_and_shows_none(sim):
    sim.arm(cases=1)
    matrix = f'[matrix]\n"request.body.api_key" = {json.dumps([KEYS["body"], KEYS["override"]])}\n'
    (sim.folder / "keys.toml").write_text(f'base = "arm.toml"\n{matrix}')
    planned, swept = (
        sim.cli("sweep", "keys.toml", "--dry-run"),
        sim.cli("sweep", "keys.toml", "--json", "--settle", "0"),
    )

    assert [cell["arm"] for cell in swept.json["cells"]] == ["arm-api_key--secret-1", "arm-api_key--secret-2"]
    assert {sent["body"]["api_key"] for sent in sim.requests} == {KEYS["body"], KEYS["override"]}
    assert MARK not in planned.stdout + swept.stdout + swept.stderr
    assert leaks(files_in(sim.runs)) == []


def test_listeners_names_and_notes_stay_out_of_the_public_copy_the_reports_and_the_pages(sim, monkeypatch):
    run, _ = copy_machine(arm_and_control(sim.folder / "machine"), sim, monkeypatch)
    names, note = ["Zebulon Quist", "Wilhelmina Oxley"], "my neighbour mumbles like this"
    flag(run, case2=[NEGATION])
    listen = Listen(sim, run, "--listener", names[0], "--listener", names[1])
    for name in names:
        listen.vote(name, range(CASES))
    for name in names:
        listen.judge(name, "case-2", "cleared")
        listen.post("/note", name, case_id="case-2", text=note, at=1).raise_for_status()
        listen.sign(name)
    assert listen.end().json["promotion"]["status"] == "promotable"

    collect_run(run, sim.folder / "public.zip", public=True)
    published = unzipped((sim.folder / "public.zip").read_bytes()) | reports_of(sim, run)
    with browser(sim) as client:
        published |= pages_of(client, run)
        download = unzipped(client.get(f"/runs/{run.name}/bundle.zip").content)
    words = [spelling for word in (*" ".join(names).split(), "mumbles") for spelling in (word, word.lower())]

    assert (leaks(published, words), leaks(download, words)) == ([], [])
    assert all(leaks(files_in(run), [word]) for word in (*names, note))
    verified = campaign.verify(sim.folder / "public.zip", allow_withheld=True)
    assert (verified.ok, verified.verdict.status) == (True, "pass")


# Runs of an earlier release, which stored secrets and names as they were typed.


@pytest.fixture
def old_runs(sim):
    shutil.copytree(OLD / "runs", sim.runs)
    return sorted(sim.runs.iterdir())


def test_an_arm_with_secrets_keeps_the_hash_that_it_had(sim, old_runs):
    stored = json.loads((old_runs[0] / "arm.json").read_text())
    flags = [word for key, value in stored["overrides"].items() for word in ("--set", f"{key}={value}")]
    frozen = sim.cli("check", OLD / "arm.toml", "--json", *flags)

    assert frozen.json["resolved_tts_configuration_sha256"] == stored["resolved_tts_configuration_sha256"]
    assert (MARK in json.dumps(stored), MARK in frozen.stdout) == (True, False)


@pytest.mark.parametrize("output", ["public.zip", "pair"])
def test_an_old_run_with_a_secret_verifies_and_is_not_published(sim, old_runs, output):
    refused = sim.cli("collect", old_runs[0], "--public", "--output", output)

    assert (refused.code, (sim.folder / output).exists(), MARK in refused.stderr) == (2, False, False)
    assert all(words in " ".join(refused.stderr.split()) for words in ("secret, in assessment.json", "the arm again"))
    assert sim.cli("collect", old_runs[0], "--output", "whole.zip").code == 0
    assert campaign.verify(sim.folder / "whole.zip", signers=OLD / "signers").ok


def test_reports_comparisons_and_pages_of_old_runs_mask_their_secrets(sim, old_runs):
    compared = sim.cli("compare", *old_runs, "--json", "--signers", OLD / "signers")
    assert (len(compared.json["configurations"]), MARK in compared.stdout) == (2, False)
    assert leaks(reports_of(sim, *old_runs)) == []
    with browser(sim) as client:
        for run in old_runs:
            assert leaks(pages_of(client, run)) == []
            for name in ("assessment.json", "bundle.zip"):
                refused = client.get(f"/runs/{run.name}/{name}")
                assert (refused.status_code, "cannot be published" in refused.text) == (409, True)


def test_an_old_run_with_secrets_counts_as_an_earlier_attempt_at_the_same_server(sim, old_runs, monkeypatch):
    monkeypatch.setenv("CAMPAIGN_HOME", str(sim.home))
    stored = json.loads((old_runs[0] / "arm.json").read_text())
    frozen = resolve_arm(str(OLD / "arm.toml"), {}, stored["overrides"]).frozen()

    assert server_key(frozen.configuration) == server_key(stored["configuration"])
    assert old_runs[0].name in [attempt.run_id for attempt in earlier_attempts(sim.runs, frozen)]
    remembered = files_in(sim.home / "verdicts")
    assert (bool(remembered), leaks(remembered)) == (True, [])


def test_an_old_run_with_listeners_names_verifies_and_is_not_published(sim):
    control, heard = sorted((FIXTURES / "rules-2/runs").iterdir())
    for output in ("public.zip", "pair"):
        with pytest.raises(CampaignError, match=r"listeners' names or notes, in assessment\.json.*listen again"):
            collect_run(heard, sim.folder / output, public=True)

    assert campaign.verify(heard, signers=FIXTURES / "rules-2/signers").ok
    reports = reports_of(sim, heard)
    assert (leaks(reports, ["by script", "flags: script"]), len(leaks(reports, ["by listener 1"]))) == ([], 2)
    assert "arm.json" in collect_run(control, sim.folder / "control.zip", public=True).files
