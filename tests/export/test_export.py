"""From a promotable run to a service that speaks, and whether the machine still matches that run."""

import json
import plistlib
import re
import shlex
import shutil
import subprocess
import sys
import venv

import psutil
import pytest
from simulator import listeners
from simulator.driver import PATIENCE_S, Sim, free_port, step, wait_until

from campaign.custody.history import History, rejected_since, verdict_in
from campaign.export.folder import ExportOptions, export_run

pytestmark = pytest.mark.long

AWKWARD = "a b  \"c\" 'd' 5% %h $HOME ${USER} \\ ;\nnext\tline é"
SECRETS = {
    "argument": "sk-A7fQ29xLm4Zp81Vb",
    "variable": "Tq83mVx72LpQ9wZr",
    "env": "hunter2",
    "passed": "p4ssed-0n-Xy",
}


@pytest.fixture(scope="module")
def promoted(tmp_path_factory):
    """A promotable run of a server behind a wrapper, with a model that only the server names, and four secrets."""
    sim = Sim(tmp_path_factory.mktemp("promoted") / "50% of $it")
    for name in ("voice.onnx", "voice.onnx.json", "vocoder.onnx", "packages/engine-1.0.dist-info/METADATA"):
        (file := sim.folder / "models" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(name)
    sim.script("startup", step("hold", path="models/vocoder.onnx"), step("route", path="/voices"))
    wrapper = ["sh", "-c", 'PYTHONPATH="$PWD/models/"packages exec "$@"', "sh"]
    words = ["models/voice.onnx", AWKWARD, "", ";", f"--api-key={SECRETS['argument']}", "--token", "{vars.token}"]
    server = {
        "command": [*wrapper, *sim.server_command(), *words, "{vars.speed}"],
        "env": {"GREETING": AWKWARD, "DB_PASSWORD": SECRETS["env"]},
        "pass_env": ["PASSED", "NEVER_SET"],
        "setup": [{"path": "/voices", "body": {"name": AWKWARD}}],
    }
    settings = {
        "PASSED": SECRETS["passed"],
        "TZ": "Asia/Tokyo",
        "CAMPAIGN_VAR_TOKEN": SECRETS["variable"],
        "CAMPAIGN_VAR_SPEED": "1.5",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CAMPAIGN_HOME", str(sim.home))
        for name, value in settings.items():
            patch.setitem(sim.env, name, value)
        tables = {"vars": {"token": "", "speed": "1"}, "request": {"body": {"model": "amy"}}}
        run = listeners.run_arm(sim, "configs", server=server, promotion={"min_cases": listeners.CASES}, **tables)
        listeners.add(run, listeners.transcripts(listeners.evidence_of(run)))
    assert sim.assessment["promotion"]["status"] == "promotable"
    sim.as_it_ran = [sim.folder / "configs.toml", "--var", "speed=1.5", "--var", f"token={SECRETS['variable']}"]
    yield sim
    sim.close()


@pytest.fixture
def machine(promoted, tmp_path, monkeypatch):
    """That machine, with its files and its verdicts put back after the test."""
    monkeypatch.setenv("CAMPAIGN_HOME", str(promoted.home))
    folders = (promoted.home, promoted.runs, promoted.folder / "models")
    copies = [shutil.copytree(folder, tmp_path / folder.name) for folder in folders]
    yield promoted
    promoted.close()
    for folder, copy in zip(folders, copies, strict=True):
        shutil.rmtree(folder)
        shutil.copytree(copy, folder)


def settings_of(unit, name, variables=None):
    """Each value of a setting as its words, by the rules of systemd.syntax and systemd.service."""

    def unquoted(word):
        word = word.encode().decode("unicode_escape").encode("latin-1").decode().replace("%%", "%")
        return word if variables is None else re.sub(r"\$\$|\$\{(\w+)\}", lambda m: variables.get(m[1], "$"), word)

    values = re.findall(rf"^{name}=-?(.*)", unit, re.MULTILINE)
    return [
        [*map(unquoted, re.findall(r'"((?:[^"\\]|\\.)*)"', value))] or [value.replace("%%", "%")] for value in values
    ]


def fill_in_secrets(folder):
    values = {"PASSED": "passed", "DB_PASSWORD": "env", "SECRET_1": "argument", "SECRET_2": "variable"}
    assert re.findall(r"^(\w+)=''$", (folder / "secrets.env.example").read_text(), re.MULTILINE) == list(values)
    values = {name: SECRETS[kind] for name, kind in values.items()}
    (folder / "secrets.env").write_text("".join(f"{name}='{value}'\n" for name, value in values.items()))
    return values


def require_speech_from(process, sim, folder):
    """Holds a started service to what the run launched, and asks it for speech as README.md says to."""
    port = int(json.loads((folder / "request.json").read_text())["url"].rpartition(":")[2])
    wait_until(lambda: len((sim.stage / "asked.jsonl").read_text().splitlines()) == 1, "the setup request")
    assert json.loads((sim.stage / "asked.jsonl").read_text())["body"] == {"name": AWKWARD}
    server, secret_words = (
        psutil.Process(process.pid),
        [f"--api-key={SECRETS['argument']}", "--token", SECRETS["variable"]],
    )
    assert server.cmdline() == [*sim.server_command(port), "models/voice.onnx", AWKWARD, "", ";", *secret_words, "1.5"]
    expected = {"GREETING": AWKWARD, "DB_PASSWORD": SECRETS["env"], "PASSED": SECRETS["passed"], "TZ": "Asia/Tokyo"}
    assert (server.environ().items() >= expected.items(), server.cwd()) == (True, str(sim.folder))
    [request] = re.findall(r"^curl .*", (folder / "README.md").read_text(), re.MULTILINE)
    subprocess.run(["sh", "-c", request], cwd=folder, check=True, timeout=PATIENCE_S)
    assert ((folder / "speech").read_bytes()[:4], sim.requests[-1]["body"]["model"]) == (b"RIFF", "amy")


@pytest.mark.skipif(sys.platform != "linux", reason="a Mac gets a launchd agent")
def test_the_unit_runs_what_qualified_and_holds_no_secret(machine, tmp_path, program):
    sim, folder = machine, tmp_path / "in service 100%"
    exported = sim.cli("export", "latest", "--output", folder, "--port", free_port(), "--json")
    assert exported.code == 0, exported
    everything = repr(exported) + "".join(path.read_text() for path in folder.iterdir())
    assert [secret for secret in (*SECRETS.values(), "NOT QUALIFIED") if secret in everything] == []

    verified = subprocess.run([program("systemd-analyze"), "verify", folder / "configs.service"], capture_output=True)
    assert (verified.returncode, [line for line in verified.stderr.splitlines() if b"configs" in line]) == (0, [])
    summed = subprocess.run(["sha256sum", "-c", "SHA256SUMS"], cwd=folder, capture_output=True, text=True, check=True)
    assert {"voice.onnx", "voice.onnx.json", "vocoder.onnx"} <= set(re.findall(r"([^/]+): OK", summed.stdout))
    assert "\nengine==1.0\n" in (folder / "requirements.txt").read_text()
    assert sim.cli("verify", folder, "--signature-only").code == 0

    unit, secrets = (folder / "configs.service").read_text(), fill_in_secrets(folder)
    peak = sim.assessment["resource_gate"]["max_observed_server_memory_bytes"]
    assert peak < int(settings_of(unit, "MemoryMax")[0][0]) == exported.json["memory_limit_bytes"]
    assert settings_of(unit, "EnvironmentFile") == [[str(folder / "secrets.env")]]
    env = dict(setting.split("=", 1) for [setting] in settings_of(unit, "Environment")) | secrets
    [[cwd]], [command], [setup] = (
        settings_of(unit, "WorkingDirectory"),
        *(settings_of(unit, name, env) for name in ("ExecStart", "ExecStartPost")),
    )
    [check] = settings_of(unit, "ExecStartPre", env)
    blank = subprocess.run(check, env=env | {"SECRET_1": ""}, capture_output=True, text=True)
    assert (bool(blank.returncode), "SECRET_1" in blank.stderr) == (True, True)
    assert any("confirm a guess" in warning for warning in exported.json["warnings"])
    subprocess.run(check, env=env, check=True)
    (sim.stage / "asked.jsonl").write_text("")
    program("curl")
    process = sim.spawn(command, cwd=cwd, env=env)
    subprocess.run(setup, env=env, check=True, timeout=PATIENCE_S)
    require_speech_from(process, sim, folder)

    [check] = re.findall(r"^campaign check .*", (folder / "README.md").read_text(), re.MULTILINE)
    assert sim.cli(*shlex.split(check)[1:]).code == 0


def test_the_launchd_agent_runs_it_too_and_promises_no_limit(machine, tmp_path):
    sim, folder = machine, tmp_path / "in service"
    note = export_run(sim.latest, ExportOptions(folder, sim.runs, port=free_port(), is_launchd=True))
    agent = plistlib.loads((folder / "campaign.tts.configs.plist").read_bytes())
    start = {"cwd": agent["WorkingDirectory"], "env": agent["EnvironmentVariables"]}
    assert sim.spawn(agent["ProgramArguments"], **start).wait(PATIENCE_S) != 0  # its secrets are not filled in

    fill_in_secrets(folder)
    (sim.stage / "asked.jsonl").write_text("")
    require_speech_from(sim.spawn(agent["ProgramArguments"], **start), sim, folder)
    assert "nothing here enforces the memory limit: launchd cannot" in note.markdown()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda models: (models / "voice.onnx.json").write_text("{}"), "voice.onnx.json changed"),
        (lambda models: (models / "vocoder.onnx").write_text("other"), "vocoder.onnx changed"),
        (lambda models: (models / "vocoder.onnx").unlink(), "vocoder.onnx was not found"),
        (
            lambda models: (models / "packages/engine-1.0.dist-info").rename(models / "packages/engine-2.0.dist-info"),
            "package engine went from 1.0 to 2.0",
        ),
    ],
)
def test_a_change_is_named_and_ends_the_qualification(machine, tmp_path, change, words):
    change(machine.folder / "models")
    checked = machine.cli("check", *machine.as_it_ran, "--against", "latest", "--json")
    refused = machine.cli("export", "latest", "--output", tmp_path / "service")

    assert (checked.code, checked.json["matches"], [words in each for each in checked.json["differences"]]) == (
        1,
        False,
        [True],
    )
    assert (refused.code, words in refused.stderr, (tmp_path / "service").exists()) == (2, True, False)
    assert re.search(f"Qualified +changed: .*{words}", machine.cli("check", *machine.as_it_ran).stdout)


def test_a_rejection_ends_it_too_and_force_marks_the_files(machine, tmp_path):
    sim, folder = machine, tmp_path / "service"
    assert f"Qualified  yes: {sim.latest.name}" in sim.cli("check", *sim.as_it_ran).stdout
    other = sim.cli("check", *sim.as_it_ran, "--set", "request.body.model=john", "--against", "latest")
    assert (other.code, "request.body changed" in other.stdout) == (1, True)

    copy = shutil.copytree(sim.latest, tmp_path / "elsewhere")
    listeners.flag(copy, case1=[listeners.NEGATION])
    listeners.add(copy, listeners.review("case-1", "confirmed", listeners.NEGATION))
    checked = sim.cli("check", *sim.as_it_ran, "--against", "latest", "--json")
    assert (checked.code, checked.json["matches"], checked.json["status"]) == (1, True, "rejected")
    assert sim.cli("check", *sim.as_it_ran, "--against", copy).code == 1
    assert "Qualified" not in sim.cli("check", *sim.as_it_ran).stdout
    for run, words in (("latest", "superseded"), (copy, "it is rejected")):
        refused = sim.cli("export", run, "--output", folder)
        assert (refused.code, words in refused.stderr, folder.exists()) == (2, True, False)

    assert sim.cli("export", "latest", "--output", folder, "--force").code == 0
    marked = {path.suffix for path in folder.iterdir() if "NOT QUALIFIED" in path.read_text()}
    assert marked == {".md", ".txt", ".service" if sys.platform == "linux" else ".plist"}
    assert "overwrites nothing" in sim.cli("export", "latest", "--output", folder, "--force").stderr

    (sim.latest / "fingerprint.json").write_text("{}")
    for words in (
        ["export", "latest", "--output", tmp_path / "new", "--force"],
        ["check", *sim.as_it_ran, "--against", "latest"],
    ):
        assert "does not verify" in sim.cli(*words).stderr


def test_arms_says_what_has_qualified_until_another_run_of_it_is_rejected(sim, monkeypatch):
    monkeypatch.setenv("CAMPAIGN_HOME", str(sim.home))
    (arms := sim.folder / "configs" / "arms").mkdir(parents=True)
    run = listeners.run_arm(sim, "arm", promotion={"min_cases": listeners.CASES})
    (arms / "mine.toml").write_text('extend = "../../arm.toml"')

    def listed():
        return {arm["name"]: arm["qualification"] for arm in sim.cli("arms", "--json").json if arm["qualification"]}

    assert listed() == {}
    listeners.add(run, listeners.transcripts(listeners.evidence_of(run)))
    assert listed() == {"mine": {"status": "qualified", "run_id": run.name, "reasons": []}}
    assert re.search(r"^mine +local +yes +yes", sim.cli("arms").stdout, re.MULTILINE)

    sim.script(2, step("answer", status=500))
    assert sim.cli("run", "mine", "--runs-dir", "elsewhere").code == 1
    assert listed()["mine"]["status"] == "rejected"
    later, history = verdict_in(run).verdict, History()
    rejection = rejected_since(later, history)
    for kind, counts in ((later.kind_of_host, True), ("a smaller one", False)):
        history.rejections_of(later.configuration_sha256)[:] = [rejection.model_copy(update={"kind_of_host": kind})]
        assert bool(rejected_since(later, history)) == counts
    assert sim.cli("collect", run, "--output", "copy.zip").code == 0
    assert "No arm qualifies" in sim.cli("compare", run, "copy.zip").stdout
    assert "the same configuration was rejected" in sim.cli("export", run, "--output", "service").stderr


def test_a_command_becomes_a_script_that_takes_a_text_as_text(sim):
    command = [*sim.server_command("once"), "{text}", "{output}", "--voice={body.voice}", "{body.api_key}"]
    body = {"voice": "a $b", "api_key": SECRETS["argument"]}
    (sim.folder / "voice.onnx").write_text("weights")
    server = {"command": command, "env": {"VOICE": "voice.onnx"}}
    assert sim.run(server=server, request={"protocol": "command", "body": body}).code == 0
    assert sim.cli("check", "arm.toml", "--against", "latest").code == 0
    assert sim.cli("export", "latest", "--output", "service", "--force").code == 0
    assert SECRETS["argument"] not in (sim.folder / "service/speak").read_text()
    (sim.folder / "service/secrets.env").write_text(f"SECRET_1={SECRETS['argument']}")
    assert sim.spawn(["service/speak", f"-{AWKWARD} $(exit)", "out.wav"]).wait(PATIENCE_S) == 0

    fields = ["--voice=a $b", SECRETS["argument"]]
    assert sim.requests[-1]["arguments"] == [f" -{AWKWARD} $(exit)", str(sim.folder / "out.wav"), *fields]
    assert (sim.folder / "out.wav").read_bytes()[:4] == b"RIFF"


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def differences_from(sim, run, arm="arm.toml"):
    return sim.cli("check", arm, "--against", run["run_id"], "--json").json["differences"]


@pytest.mark.parametrize(
    ("link", "opened", "target"),
    [("store/current", "store/current/voice.onnx", "{}"), ("etc/tts/a.onnx", "etc/tts/a.onnx", "{}/voice.onnx")],
)
def test_a_link_that_only_the_server_follows_has_been_pointed_elsewhere(sim, link, opened, target):
    for version, weights in (("one", "first"), ("copy", "first"), ("two", "second")):
        put(sim.folder / "store" / version / "voice.onnx", weights)
    (link := sim.folder / link).parent.mkdir(parents=True, exist_ok=True)

    def point_at(version):
        link.unlink(missing_ok=True)
        link.symlink_to(sim.folder / "store" / target.format(version))

    point_at("one")
    sim.script("startup", step("hold", path=opened))
    run = sim.run().json
    point_at("copy")
    assert differences_from(sim, run) == []
    point_at("two")
    changed, why = differences_from(sim, run)
    assert (changed, f"{link.name} no longer leads to" in why) == ("voice.onnx changed", True)


def test_a_ref_of_the_hubs_cache_has_moved(sim):
    repository = sim.folder / "hub/hub/models--lab--voice"
    for commit in ("a1", "b2"):
        put(repository / "blobs" / commit, commit)
        (folder := repository / "snapshots" / commit).mkdir(parents=True)
        (folder / "voice.onnx").symlink_to(f"../../blobs/{commit}")
    put(repository / "refs/main", "a1")
    sim.script("startup", step("hold", path=str(repository / "snapshots/a1/voice.onnx")))
    run = sim.run().json
    assert differences_from(sim, run) == []
    put(repository / "refs/main", "b2")
    assert differences_from(sim, run)[0] == "voice.onnx changed"


def test_another_checkout_is_read_in_its_own_folder_and_each_run_exports_its_own(sim):
    sim.script("startup", step("hold", path="voice.onnx"))
    arm = sim.arm(corpus=str(sim.arm().with_name("corpus.jsonl")))
    for checkout in ("old", "new"):
        put(sim.folder / checkout / "voice.onnx", checkout)
        shutil.copy(arm, sim.folder / checkout)
    old, _ = (sim.cli("run", f"{checkout}/arm.toml", "--json").json for checkout in ("old", "new"))
    assert [differences_from(sim, old, f"{each}/arm.toml") for each in ("old", "new")] == [[], ["voice.onnx changed"]]
    assert sim.cli("export", old["run_id"], "--output", "service", "--force").code == 0
    assert "/old/arm.toml --against" in (sim.folder / "service/README.md").read_text()


def test_a_wrapper_takes_its_python_from_the_path_and_the_export_keeps_the_runs(sim):
    paths = {}
    for version in ("1.0", "2.0"):
        venv.create(folder := sim.folder / version)
        (next(folder.glob("lib/*/site-packages")) / f"engine-{version}.dist-info").mkdir()
        paths[version] = f"{folder}/bin:{sim.env['PATH']}"
    sim.env["PATH"] = paths["1.0"]
    run = sim.run(server={"command": ["sh", "-c", 'exec python "$@"', "sh", *sim.server_command()[1:]]}).json
    assert differences_from(sim, run) == []
    sim.env["PATH"] = paths["2.0"]
    assert differences_from(sim, run) == ["package engine went from 1.0 to 2.0"]
    exported = sim.cli("export", "latest", "--output", "service", "--force", "--json").json
    [unit] = [sim.folder / "service" / name for name in exported["files"] if name.endswith((".service", ".plist"))]
    assert (len(exported["forced_despite"]), "/1.0/bin:" in unit.read_text()) == (1, True)


def test_a_running_server_gets_no_unit_and_matches_only_while_it_is_seen(sim):
    sim.script("startup", step("speak_wyoming"))
    server, port = sim.start_outside_server()
    arm = sim.arm(server={"command": None, "url": f"tcp://127.0.0.1:{port}"}, request={"protocol": "wyoming"})
    assert (sim.cli("run", arm).code, sim.cli("check", arm, "--against", "latest").code) == (0, 0)
    exported = sim.cli("export", "latest", "--output", "service", "--force", "--json").json
    assert [name for name in exported["files"] if name.endswith((".service", ".plist"))] == []
    assert (exported["url"], "command is not known" in str(exported["warnings"])) == (f"tcp://127.0.0.1:{port}", True)

    server.kill()
    server.wait()
    checked = sim.cli("check", arm, "--against", "service", "--json")
    assert (checked.code, checked.json["differences"], "is not running" in checked.json["unknown"][0]) == (1, [], True)


def test_the_limit_covers_the_capacity_that_size_found(sim):
    work = step("when_longer", characters=200, steps=[step("work_in_memory", kib_per_character=200, takes_s=0.3)])
    sim.script("every", work, step("speak", per_character_s=0.02))
    run = sim.run(service={"real_time": False}).json
    bounds = ("--max-characters", 400, "--max-listeners", 1, "--no-transcribe", "--settle", 0)
    needed = sim.cli("size", "arm.toml", *bounds, "--json").json["capacity"]["memory_bytes"]
    exported = sim.cli("export", run["run_id"], "--output", "service", "--force", "--json").json
    assert 3 * run["resource_gate"]["max_observed_server_memory_bytes"] < needed < exported["memory_limit_bytes"]
