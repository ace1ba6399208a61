"""The fingerprint tells apart set-ups that share a frozen hash, and only those."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import venv

import pytest
from simulator.driver import step

from campaign.supervisor.fingerprint import seen
from campaign.supervisor.fingerprint.editable import EditableSources
from campaign.supervisor.fingerprint.listing import MOST_ENTRIES
from campaign.supervisor.fingerprint.named import Contents
from campaign.support.privacy import KnownSecrets

pytestmark = pytest.mark.long


def put(path, text="weights"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def run(sim, *arguments, flags=(), server=None, **tables):
    """The assessment of a complete run, whose server is also given `arguments`."""
    server = {"command": [*sim.server_command(), *map(str, arguments)]} | (server or {})
    result = sim.run(*flags, cases=2, server=server, **tables)
    assert result.json["outcome"] == "complete", result
    return result.json


def record(sim):
    return json.loads((sim.latest / "fingerprint.json").read_text())


def names(files):
    return sorted({os.path.basename(file["path"]) for file in files})


def differences(assessment):
    return assessment["earlier_attempts"][-1]["differences"]


@pytest.fixture
def voice(sim):
    put(sim.folder / "voices/amy.onnx.json", "{}")
    return put(sim.folder / "voices/amy.onnx")


@pytest.mark.parametrize("named_as", ["argument", "asset"])
def test_the_settings_beside_a_model_are_covered_and_named(sim, voice, named_as):
    arguments, tables = ([voice], {}) if named_as == "argument" else ([], {"assets": {"v": {"path": str(voice)}}})
    sim.script(1, step("answer", status=500, text="no"))
    server = {"command": [*sim.server_command(), *map(str, arguments)]}
    first = sim.run("--runs-dir", "before", cases=2, server=server, **tables).json
    put(voice.with_name("amy.onnx.json"), '{"phoneme_type": "text"}')
    sim.script(1)
    result = sim.run(cases=2, server=server, **tables)

    assert result.json["resolved_tts_configuration_sha256"] == first["resolved_tts_configuration_sha256"]
    assert result.json["fingerprint_sha256"] != first["fingerprint_sha256"]
    assert differences(result.json) == ["amy.onnx.json changed"]
    assert "nearly this configuration was rejected before" in result.stderr
    assert "what differs: amy.onnx.json changed" in result.stderr
    assert sim.cli("verify", "latest").code == 0


def test_a_variable_may_move_a_folder_and_not_swap_its_voices(sim, voice):
    def with_voices(folder):
        return run(sim, "--data-dir={vars.voices}", flags=("--var", f"voices={folder}"), vars={"voices": ""})

    first = with_voices(voice.parent)
    moved = with_voices(voice.parent.rename(sim.folder / "moved"))
    assert (moved["fingerprint_sha256"], differences(moved)) == (first["fingerprint_sha256"], [])

    put(sim.folder / "other/amy.onnx.json", "{}")
    other = with_voices(put(sim.folder / "other/amy.onnx", "another voice").parent)
    assert other["fingerprint_sha256"] != first["fingerprint_sha256"]
    assert differences(other) == ["amy.onnx changed"]
    compared = sim.cli("compare", first["run_id"], other["run_id"], "--json").json
    assert [warning for warning in compared["warnings"] if "amy.onnx changed" in warning]


def test_every_way_to_point_at_a_file_is_followed(sim):
    expected = ["equals.onnx", "relative.txt", "first.dic", "second.dic", "a b.wav", "a b.txt", "shell.yaml"]
    expected += ["stem.onnx", "json.txt", "setup.wav", "comma.txt", "engine.py", "lib.py"]
    work = sim.folder / "work"
    for name in [*expected, "unnamed.onnx"]:
        put(work / name, name)
    (work / "code").mkdir()
    (work / "lib.py").rename(work / "code/lib.py")
    put(work / "code/notes.txt")
    blob = put(sim.folder / "hub/models--a--b/blobs/0a1b")
    link = put(sim.folder / "hub/models--a--b/snapshots/c0ffee/linked.onnx.json").with_suffix("")
    link.symlink_to(os.path.relpath(blob, link.parent))
    sim.script("startup", step("route", path="/voices", answer={}))

    arguments = [f"--model={work}/equals.onnx", "relative.txt", "exec x --config 'shell.yaml' > run.txt", "stem", link]
    arguments += ['{"lexicon": "json.txt"}', "a=1,b=comma.txt", "engine:app"]
    server = {
        "cwd": "work",
        "env": {"LEXICONS": f"first.dic:{work}/second.dic", "PYTHONPATH": "code"},
        "setup": [{"path": "/voices", "body": {"clips": ["setup.wav"]}}],
    }
    run(sim, *arguments, server=server, request={"body": {"ref_audio": (work / "a b.wav").as_uri()}})
    assert names(record(sim)["files"]) == sorted([*expected, "linked.onnx", "linked.onnx.json", "server.py"])


def test_what_the_server_writes_moves_nothing_and_blocks_nothing(sim, voice):
    """The arm points at its own folder, which also holds both runs folders and the home folder."""
    folder = voice.parent
    put(folder / "history.txt", "from an earlier start")
    put(folder / "amy.opt.onnx", "from an earlier start")
    sim.script(
        "startup",
        step("write", path=f"{folder}/amy.opt.onnx"),
        step("write", path=f"{folder}/amy.onnx.json", text="{}"),
        step("write", path=f"{folder}/__pycache__/{{n}}.pyc"),
        step("hold", path=f"{folder}/state.bin", mode="ab"),
    )
    sim.script("every", step("write", path=f"{folder}/clips/{{n}}.wav"), step("write", path=f"{folder}/amy.{{n}}.npy"))
    sim.script(2, step("write", path=f"{folder}/history.txt"), step("write", path=f"{folder}/speakers.pt"))
    sim.script("term", step("write", path=f"{folder}/last-words.txt"), step("exit"))

    runs = [run(sim, "{arm_dir}", voice, flags=("--runs-dir", name)) for name in ("one", "two", "runs")]
    assert len({each["fingerprint_sha256"] for each in runs}) == 1
    assert [each["fingerprint"]["changed_during_run"] for each in runs] == [[], [], []]
    assert [attempt["differences"] for attempt in runs[-1]["earlier_attempts"]] == [[], []]
    assert names(record(sim)["files"]) == ["amy.onnx", "amy.onnx.json", "corpus.jsonl", "server.py"]
    assert [note for note in record(sim)["not_covered"] if "amy.opt.onnx, which was written during a run" in note]


def test_a_first_run_that_makes_its_folders_and_fetches_its_model_matches_the_second(sim):
    fetched = {"state/db": None, "models/amy.onnx": "weights", "models/amy.onnx.json": "{}", "held/bob.cache": None}
    holding = step("hold", path=str(put(sim.folder / "held/bob.onnx")))
    sim.script("startup", holding, *(step("write", path=path, text=text) for path, text in fetched.items()))
    first = run(sim, "--state", "state", "--data-dir=models")
    assert names(record(sim)["files"]) == ["amy.onnx", "amy.onnx.json", "server.py"]

    sim.script("startup", holding)
    second = run(sim, "--state", "state", "--data-dir=models")
    assert (second["fingerprint_sha256"], differences(second)) == (first["fingerprint_sha256"], [])
    assert first["fingerprint"]["not_covered"] == second["fingerprint"]["not_covered"] == []


def test_a_repository_name_stands_for_its_snapshot_in_the_cache(sim):
    repository = sim.folder / "hf/hub/models--org--voice"
    sim.env = {name: value for name, value in sim.env.items() if name != "HF_HUB_CACHE"}
    sim.env["HF_HOME"] = str(sim.folder / "hf")
    for commit in ("c0ffee", "decade"):
        put(repository / "snapshots" / commit / "model.safetensors", commit)
        put(repository / "refs/main", commit)
        assessment = run(sim, request={"body": {"model": "org/voice"}})
    assert differences(assessment) == ["model.safetensors changed"]


def test_state_written_during_a_run_is_said_to_be_unknown_and_counts_again_in_the_next(sim):
    put(sim.folder / "site.yaml", "speed: 1")
    sim.script(1, step("write", path="site.yaml", text="speed: 2"))
    (note,) = run(sim, "--state", "site.yaml")["fingerprint"]["not_covered"]
    assert note.endswith("site.yaml, which was written during a run")

    sim.script(1)
    assert differences(run(sim, "--state", "site.yaml")) == ["site.yaml was written during one run"]
    assert names(record(sim)["files"]) == ["server.py", "site.yaml"]


@pytest.mark.parametrize(
    ("option", "name", "moment", "blocks"),
    [
        ("--config", "site.yaml", 2, True),
        ("--config", "site.yaml", "startup", False),
        ("--model", "amy.onnx", "startup", True),
        ("--optimized-model", "fast.onnx", "startup", False),
        ("--speakers", "latents.pth", "startup", False),
    ],
)
def test_only_a_change_that_no_sound_server_makes_blocks_promotion(sim, option, name, moment, blocks):
    put(sim.folder / name)
    sim.script(moment, step("write", path=name, text="another"))
    blockers = run(sim, option, name)["promotion"]["blockers"]
    assert any(f"{name} changed during the run" in words for words in blockers) == blocks


def test_a_cases_clip_that_is_replaced_under_the_server_is_named(sim):
    put(sim.folder / "anna.wav")
    put(sim.folder / "clones.jsonl", json.dumps({"id": "a", "text": "Hello.", "request": {"ref_audio": "anna.wav"}}))
    sim.script(1, step("write", path="anna.wav", text="another voice"))
    result = sim.run("--set", "corpus=clones.jsonl")
    assert result.json["fingerprint"]["changed_during_run"] == ["anna.wav"]


@pytest.mark.parametrize("started_by", ["the arm", "a wrapper"])
def test_what_a_script_imports_and_its_settings_name_is_covered(sim, started_by):
    app = sim.folder / "app"
    server = sim.server_command("$1")
    put(app / "serve.py", f"import runpy, engine\nrunpy.run_path({server[2]!r}, run_name='__main__')\n")
    put(app / "engine.py", "from text.rules import RULES\nSPEAKER = 'encoder.pt'  # 'old.onnx'")
    put(app / "text/rules.py", "import numerals\nRULES = 1")
    settings = (
        "model:\n  path: ../voices/amy.onnx  # not old.onnx\nvocoder: 'hifi gan'\nlast_output: last.wav\nroot: /\n"
    )
    put(app / "conf/site.yaml", settings)
    served = [
        app / "encoder.pt",
        app / "numerals.py",
        sim.folder / "voices/amy.onnx",
        app / "conf/hifi gan/g.pth",
        app / "anna.wav",
    ]
    for path in [*served, app / "plots.py", app / "old.onnx", app / "last.wav"]:
        put(path, f"name = '{path.name}'")
    words = [server[0], "-m", "serve", *server[3:], "--config=conf/site.yaml", "--reference", "anna.wav"]
    if started_by == "the arm":
        table = {"command": [word.replace("$1", "{port}") for word in words], "cwd": "app"}
    else:
        put(sim.folder / "start.sh", "cd app\n" + shlex.join(words).replace("'$1'", "$1"))
        table = {"command": ["sh", "start.sh", "{port}"]}
    first, second = run(sim, server=table), run(sim, server=table)
    assert second["fingerprint_sha256"] == first["fingerprint_sha256"]

    for path in [*served, app / "plots.py", app / "old.onnx", app / "last.wav"]:
        before = path.stat()
        put(path, path.read_text().upper())
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    third = run(sim, server=table)
    assert third["fingerprint_sha256"] != first["fingerprint_sha256"]
    assert sorted(differences(third)) == sorted(f"{path.name} changed" for path in served)


def test_output_stays_out_after_a_cut_off_run_and_a_move(sim, voice):
    folder = voice.parent

    def arm():
        return {"server": {"command": [*sim.server_command(), str(folder), "--keep", "kept"]}}

    sim.script("every", step("write", path=f"{folder}/{{n}}.wav"), step("write", path="kept/{n}.wav"))
    sim.script(2, step("mark", name="serving"), step("hang"))
    running = sim.start("run", sim.arm(cases=2, **arm()))
    sim.reached("serving")
    running.kill()
    running.wait()
    assert sim.cli("recover").code == 0
    cut_off = sim.assessment["fingerprint"]["files"]
    assert list(folder.glob("*.wav"))

    sim.script("every")
    sim.script(2)
    assert run(sim, **arm())["fingerprint"]["files"] == cut_off
    folder = folder.rename(sim.folder / "moved")
    assert run(sim, **arm())["fingerprint"]["files"] == cut_off


def test_results_and_other_arms_beside_the_arm_move_nothing(sim, voice):
    put(sim.folder / "first.json", "")
    first = run(sim, "{arm_dir}")
    put(sim.folder / "first.json", json.dumps(first))
    put(sim.folder / "variant.toml", 'extend = "piper-ljspeech"')
    for name in ("report.html", "report.md", "report.csv"):
        assert sim.cli("report", "latest", "--output", sim.folder / name).code == 0
    assert sim.cli("collect", "latest", "--output", sim.folder / "run.zip").code == 0
    second = run(sim, "{arm_dir}")
    assert (differences(second), second["fingerprint_sha256"]) == ([], first["fingerprint_sha256"])


def test_places_named_for_output_and_caches_count_only_for_their_models(sim):
    for name in ("results/old.wav", "kept/index.db", "kept/m/model.onnx", "app/logs/today", "app/logging.yaml"):
        put(sim.folder / name)
    for name in ("env/pyvenv.cfg", "env/bin/activate", "env/voices/amy.pt"):
        put(sim.folder / name)
    arguments = ["--output-dir", "{vars.where}", "--cache-dir=kept", "--log-config", "app", "--no-log", "env"]
    run(sim, *arguments, vars={"where": "results"})
    assert names(record(sim)["files"]) == ["amy.pt", "logging.yaml", "model.onnx", "server.py"]


@pytest.mark.parametrize("found_by", ["argument", "look"])
def test_a_model_replaced_between_requests_blocks_promotion(sim, voice, found_by):
    sim.script("startup", step("hold", path=str(voice)))
    sim.script(2, step("write", path=str(voice), text="another voice"))
    assessment = run(sim, *([voice] if found_by == "argument" else []))

    assert [os.path.basename(path) for path in assessment["fingerprint"]["changed_during_run"]] == ["amy.onnx"]
    assert [words for words in assessment["promotion"]["blockers"] if "amy.onnx changed during the run" in words]


def test_models_that_the_server_holds_are_covered_with_their_settings(sim, voice):
    blob = put(sim.folder / "hub/models--a--b/blobs/0a1b", "hub weights")
    link = put(sim.folder / "hub/models--a--b/snapshots/c0ffee/model.json", "{}").with_suffix(".safetensors")
    link.symlink_to(blob)
    sim.script("startup", step("hold", path=str(put(sim.folder / "notes.txt"))))
    sim.script(
        "cold", step("hold", path=str(link), mapped=True), step("worker", steps=[]), step("hold", path=str(voice))
    )
    first = run(sim)
    assert names(record(sim)["seen_files"]) == ["amy.onnx", "amy.onnx.json", "model.json", "model.safetensors"]

    put(blob, "new weights")
    second = run(sim)
    assert second["fingerprint_sha256"] != first["fingerprint_sha256"]
    assert differences(second) == ["model.safetensors changed"]


def test_a_held_file_that_had_a_twin_is_said_to_have_changed(sim, voice):
    twin = put(voice.with_name("bob.onnx"), voice.read_text())
    sim.script("startup", step("hold", path=str(voice)), step("hold", path=str(twin)))
    run(sim)
    put(twin, "another voice")
    assert differences(run(sim)) == ["bob.onnx changed"]


@pytest.fixture
def engine(sim, voice):
    """The packages folder of another environment, and the command of a Python wrapper that starts a server in it."""
    venv.create(sim.folder / "env", symlinks=True)
    (packages,) = (sim.folder / "env/lib").glob("python*/site-packages")
    (packages / "engine-1.0.dist-info").mkdir()
    words = [str(sim.folder / "env/bin/python"), *sim.server_command("PORT")[1:], f"--model={voice}"]
    source = f"import subprocess, sys\nsubprocess.run([sys.argv[1] if w == 'PORT' else w for w in {words!r}])\n"
    return packages, [sys.executable, str(put(sim.folder / "wrapper.py", source)), "{port}"]


def test_behind_a_wrapper_the_packages_and_the_model_are_the_engines(sim, engine):
    packages, command = engine
    first = run(sim, server={"command": command})
    server = json.loads((sim.latest / "runtime.json").read_text())["server"]
    assert (server["packages"], server["interpreter"][-14:]) == ({"engine": "1.0"}, "env/bin/python")
    assert {"amy.onnx", "amy.onnx.json"} <= set(names(record(sim)["seen_files"]))

    (packages / "engine-1.0.dist-info").rename(packages / "engine-2.0.dist-info")
    second = run(sim, server={"command": command})
    assert second["fingerprint_sha256"] != first["fingerprint_sha256"]
    assert differences(second) == ["package engine went from 1.0 to 2.0"]


def test_a_run_that_died_at_start_up_is_a_repeat_of_the_runs_that_it_fits(sim, engine):
    server = {"command": engine[1]}
    runs = [run(sim, server=server), run(sim, server=server)]
    sim.script("startup", step("exit", code=1))
    runs.append(sim.run(cases=2, server=server).json)
    assert (runs[-1]["fingerprint"]["server_seen"], differences(runs[-1])) == (False, [])
    compared = sim.cli("compare", *(each["run_id"] for each in runs), "--json").json
    assert [len(row["runs"]) for row in compared["configurations"]] == [
        1,
        2,
    ]  # all repeats, so the first is the control


def test_a_shell_wrapper_is_seen_through_and_a_package_added_on_demand_blocks_nothing(sim, engine):
    line = shlex.join(["python", *sim.server_command("PORT")[1:]]).replace("PORT", "{port}")
    sim.script(2, step("write", path=f"{engine[0]}/japanese-3.1.dist-info/METADATA"))
    assessment = run(sim, server={"command": ["sh", "-c", f"PATH=env/bin:$PATH; {line}; true"]})
    assert record(sim)["serving"]["packages"] == {"engine": "1.0", "japanese": "3.1"}
    assert assessment["fingerprint"]["changed_during_run"] == []


def test_a_package_upgraded_between_requests_is_a_change(sim, engine):
    packages, command = engine
    sim.script(2, step("mark", name="serving"), step("wait_for", name="upgraded"))
    running = sim.start("run", sim.arm(server={"command": command}), "--json")
    sim.reached("serving")
    (packages / "engine-1.0.dist-info").rename(packages / "engine-2.0.dist-info")
    (sim.stage / "upgraded").touch()
    (changed,) = sim.finish(running).json["fingerprint"]["changed_during_run"]
    assert changed.endswith("site-packages/engine")


def install_editable(packages, checkout, style):
    """Leaves in `packages` what each kind of editable install does. Returns the folder of the package's source."""
    source = checkout / ("src/speaker" if style == "src" else "speaker")
    put(source / "__init__.py", "")
    put(source / "text/rules.py", "PAUSE = 1")
    put(source / "stages.yaml", "steps: 8")
    put(checkout / "tests/__init__.py", "")
    if style == "develop":
        put(packages / "speaker.egg-link", f"{checkout}\n.")
        return source
    origin = {"url": checkout.as_uri(), "dir_info": {"editable": True}}
    put(packages / "speaker-1.0.dist-info/direct_url.json", json.dumps(origin))
    if style == "finder":
        hook = put(packages / "__editable___speaker_finder.py", f"MAPPING: dict = {{'speaker': {str(source)!r}}}\n")
    else:
        hook = put(packages / "_speaker.pth", "import os" if style == "hook" else str(source.parent))
    put(packages / "speaker-1.0.dist-info/RECORD", f"{hook.name},,\n")
    return source


@pytest.mark.parametrize("style", ["flat", "src", "finder", "hook", "develop"])
def test_the_source_of_an_editable_package_is_part_of_its_version(tmp_path, style):
    def version():
        sources = EditableSources(Contents(KnownSecrets()), (), began_ns=2**63)
        return sources.added_to({"speaker": "1.0"}, [str(tmp_path / "site")])["speaker"], sources.not_covered

    source = install_editable(tmp_path / "site", tmp_path / "checkout", style)
    first, notes = version()
    assert (first.startswith("1.0@source-"), notes) == (True, [])

    for beside in ("tests/test_rules.py", "README.md", "try_it.py"):
        put(tmp_path / "checkout" / beside, "no part of the package")
    put(source / "lexicon.txt")
    assert version() == (first, ["the data files of the editable package speaker"])

    put(source / "text/rules.py", "PAUSE = 2")
    second, _ = version()
    put(source / "stages.yaml", "steps: 4")
    assert len({first, second, version()[0]}) == 3

    shutil.rmtree(source)
    assert version() == ("1.0", ["the source of the editable package speaker, which was not found"])


def test_two_states_of_a_checkout_are_not_repeats_and_an_edit_during_the_cases_is_a_change(sim, engine):
    packages, command = engine
    source = install_editable(packages, sim.folder / "checkout", "flat")
    sim.script("every", step("write", path=f"{source}/state.json"))
    first, again = run(sim, server={"command": command}), run(sim, server={"command": command})
    assert again["fingerprint_sha256"] == first["fingerprint_sha256"]
    assert again["fingerprint"]["changed_during_run"] == []

    sim.script(2, step("write", path=f"{source}/text/rules.py", text="PAUSE = 2"))
    edited = run(sim, server={"command": command})
    assert differences(edited)[0].startswith("package speaker went from 1.0@source-")
    assert [os.path.basename(path) for path in edited["fingerprint"]["changed_during_run"]] == ["rules.py"]


def test_a_running_server_of_this_user_is_looked_at_too(sim, voice):
    sim.script("startup", step("hold", path=str(voice)))
    _, port = sim.start_outside_server()
    result = sim.cli("run", sim.arm(server={"command": None, "url": f"http://127.0.0.1:{port}"}), "--json")
    assert result.json["fingerprint"]["server_seen"]
    assert {"amy.onnx", "amy.onnx.json"} <= set(names(record(sim)["seen_files"]))


def test_huge_and_special_places_are_named_and_not_read(sim, voice):
    os.mkfifo(sim.folder / "pipe")
    (sim.folder / "many").mkdir()
    for number in range(MOST_ENTRIES + 1):
        os.close(os.open(f"{sim.folder}/many/{number}", os.O_CREAT))
    os.mkfifo(voice.with_name("amy.pipe"))
    (voice.parent / "loop").symlink_to(voice.parent)
    (voice.parent / "everything").symlink_to("/")
    with (sim.folder / "sparse.img").open("wb") as file:
        file.truncate(2**37)
    places = {"top": "/", "mine": "~", "devices": "/dev", "zeros": "/dev/zero", "pipe": "pipe", "huge": "sparse.img"}
    places["many"] = "many"
    notes = run(sim, voice.parent, "/dev/null", vars=places)["fingerprint"]["not_covered"]

    assert len(notes) == len(places)
    assert all(any(f"(vars.{name})" in note for note in notes) for name in places.keys() - {"huge"})
    assert [note for note in notes if "sparse.img, beyond its size" in note]
    assert names(record(sim)["files"]) == ["amy.onnx", "amy.onnx.json", "server.py", "sparse.img"]


def test_no_secret_can_be_guessed_from_it(sim, voice):
    def with_secret(secret):
        sim.env["SERVICE_KEY"] = secret
        for name in ("voices/.env", "voices/login.txt", "passphrase"):
            put(sim.folder / name, secret if name != "passphrase" else secret[::-1])
        put(sim.folder / "voices/site.ini", f"speed = 1\npassword = {secret.upper()}\n")
        flags, server = ("--var", f"key={secret}"), {"pass_env": ["SERVICE_KEY"]}
        return run(sim, voice.parent, "--password-file", "passphrase", flags=flags, server=server, vars={"key": ""})

    assert with_secret("hunter-two")["fingerprint_sha256"] == with_secret("hunter-three")["fingerprint_sha256"]
    assert "hunter" not in json.dumps(record(sim))
    assert names(record(sim)["files"]) == ["amy.onnx", "amy.onnx.json", "login.txt", "server.py", "site.ini"]


def test_a_recovered_run_has_the_fingerprint_from_before_its_launch(sim, voice):
    sim.script(1, step("mark", name="serving"), step("hang"))
    running = sim.start("run", sim.arm(cases=2, server={"command": [*sim.server_command(), str(voice)]}))
    sim.reached("serving")
    running.kill()
    running.wait()
    assert sim.cli("recover").code == 0
    assert (sim.assessment["fingerprint"]["files"], sim.assessment["fingerprint"]["server_seen"]) == (3, False)
    assert sim.cli("verify", "latest").code == 0

    sim.script(1)
    assert differences(run(sim, voice)) == []


def test_lsof_shows_what_is_read_and_what_is_written(program, tmp_path):
    program("lsof")
    model, log = put(tmp_path.resolve() / "a\N{EM DASH}model.onnx"), put(tmp_path.resolve() / "out put.txt")
    with model.open() as reading, log.open("a") as writing:
        holder = subprocess.Popen(["sleep", "60"], stdin=reading, stdout=writing)
    try:
        assert {(str(model), False), (str(log), True)} <= set(seen.held_by_lsof(holder.pid))
    finally:
        holder.kill()
        holder.wait()
