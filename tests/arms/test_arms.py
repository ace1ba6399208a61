"""Arm files and corpora: the frozen hash, and one clear message for each fault."""

import json
import tomllib
from collections import Counter
from urllib.parse import quote

import jsonschema
import pytest
import schemas

from campaign import CampaignError
from campaign.arms.catalog import SHIPPED
from campaign.arms.frozen import FrozenArm
from campaign.arms.resolve import resolve_arm
from campaign.arms.warnings import config_warnings
from campaign.corpora.corpus import corpus_sha256, read_corpus
from campaign.speech.protocols import PROTOCOLS
from monitors.server_log import Masker

PROTOCOL_NAMES = " or ".join(", ".join(map(repr, PROTOCOLS)).rsplit(", ", 1))
SERVER = '[server]\ncommand = ["sh", "{port}"]\n'
ARM = f"""corpus = "cases.jsonl"
{SERVER}
[request]
body = {{ voice = "a", model = "{{assets.model}}" }}

[assets.model]
path = "model"

[gates]
max_server_memory = "512MiB"
"""
CASES = '{"id": "1", "text": "Caf\u00e9 007."}\n{"id": "b", "text": "Two."}\n'


def frozen_hash(folder, arm=ARM, cases=CASES, weights=b"weights", name="arm", encoding="utf-8", **variables):
    (folder / "model").mkdir(parents=True, exist_ok=True)
    (folder / "model" / "weights").write_bytes(weights)
    (folder / "cases.jsonl").write_bytes(cases.encode(encoding))
    (folder / f"{name}.toml").write_bytes(arm.encode(encoding))
    resolved = resolve_arm(str(folder / f"{name}.toml"), variables)
    return resolved.with_assets().frozen().resolved_tts_configuration_sha256


SHIPPED_HASHES = {
    "piper-john": "a506961fdd61e62cbfc7ba18fb18c8bac1ca70561dd201f57624373682a71918",
    "piper-ljspeech": "dcd3ff2fed705c780dfcf0baf4ed709ac4321d1012b6973f44d45db73e7bc725",
    "piper-tight": "93a822016baa2ffe825640bedc17db19caad4a70d11cdc003a71b3b30074d7c2",
}


def test_shipped_arms_are_frozen(sim):
    assert {arm["name"] for arm in sim.cli("arms", "--json").json} >= set(SHIPPED_HASHES)
    sim.env |= {"HF_HUB_OFFLINE": "1", "HF_HOME": str(sim.folder / "empty"), "LOGNAME": "john"}
    for name, expected in SHIPPED_HASHES.items():
        checked = sim.cli("check", name, "--json").json
        assert (checked["resolved_tts_configuration_sha256"], checked["cases"]) == (expected, 60)


def test_the_shipped_corpus_is_frozen():
    cases = read_corpus(SHIPPED / "corpora" / "warm-60.jsonl")
    categories = "conversation negation numbers date-time names-places pronunciation punctuation code-technical"
    order = [*categories.split(), "expressive", "long-form"]

    assert corpus_sha256(cases) == "2bb0b8e3afb5671e911d3a7ffa66f37c376e6198a1d855cc6ecebec9213bdf60"
    assert [case.id for case in cases] == [f"{category}-0{n}" for category in order for n in range(1, 7)]
    assert Counter(case.category for case in cases) == dict.fromkeys(order, 6)
    assert all(10 <= len(case.text.split()) <= 20 for case in cases[:54])
    assert all(45 <= len(case.text.split()) <= 55 for case in cases[54:])


@pytest.mark.parametrize(
    "change",
    [
        {"name": "other"},
        {"arm": "# a comment\ndescription = 'words'\n" + ARM},
        {"arm": ARM.replace("\n", "\r\n"), "cases": CASES.replace("\n", "\r\n"), "encoding": "utf-8-sig"},
        {"arm": ARM.replace("\n", "\r"), "encoding": "utf-16"},
        {"arm": ARM.replace('voice = "a", model = "{assets.model}"', 'model = "{assets.model}", voice = "a"')},
        {"arm": "corpus_encoding = 'cp1252'\n" + ARM, "encoding": "cp1252"},
        {"arm": ARM.replace("[request]", "[request]\nprotocol = 'OpenAI'\nsend_files_as = 'path'")},
        {"arm": ARM.replace("512MiB", "0.5 GiB")},
        {"arm": ARM.replace('"512MiB"', "536870912") + "min_free_percent = 15\nmax_gpu_memory = 'off'"},
        {
            "arm": ARM.replace(
                "[request]", '[request]\ntimeout_s = 120\npath = "/v1/audio/speech"\ntext_field = "input"'
            )
        },
        {"arm": ARM + "[remedy]\nfield = 'n'\nvalues = [1]"},
        {"arm": ARM + "[vars]\nunused = ''", "unused": "x"},
        {
            "cases": '\n{"text": "Caf\\u00e9 007. ", "id": 1, "schema_version": 3, "category": ""}\n\n'
            '{"id":"b","text":"Two."}'
        },
    ],
)
def test_the_hash_does_not_move_with(tmp_path, change):
    assert frozen_hash(tmp_path / "a") == frozen_hash(tmp_path / "b", **change)


@pytest.mark.parametrize(
    "change",
    [
        {"weights": b"other weights"},
        {"cases": CASES.replace("007", "7")},
        {"cases": "".join(reversed(CASES.splitlines(keepends=True)))},
        {"arm": ARM.replace('"a"', '"b"')},
        {"arm": ARM.replace("512MiB", "512MB")},
        {"arm": ARM + "max_swap_growth = 'off'"},
        {"arm": ARM + "max_gpu_memory = '1GiB'"},
        {"arm": ARM.replace("[server]", "[server]\nenv = { N = '2' }")},
        {"arm": ARM.replace("[request]", "[request]\ntimeout_s = 60")},
    ],
)
def test_the_hash_moves_with(tmp_path, change):
    assert frozen_hash(tmp_path / "a") != frozen_hash(tmp_path / "b", **change)


@pytest.mark.parametrize(
    ("arm", "message"),
    [
        (
            SERVER + "[gates]\nmax_swap_grwth = 1",
            "line 4: gates.max_swap_grwth: unknown key; did you mean 'max_swap_growth'?",
        ),
        ("[server]\ncomand = ['x']", "line 2: server.comand: unknown key; did you mean 'command'?"),
        (SERVER + "corpus = 'x'", "line 3: server.corpus: unknown key here; it belongs at the top"),
        (SERVER + "timeout_s = 1", "it belongs under [request]"),
        (
            SERVER + "[gates]\nmax_swap_growth = 512",
            'line 4: gates.max_swap_growth: 512 has no unit, so it would mean bytes; write "512MiB"',
        ),
        (
            SERVER + "[gates]\nmax_swap_growth = 512MiB",
            "(at line 4, column 22); text, and a size with its unit, go in quotes",
        ),
        (SERVER + "[gates]\nmax_swap_growth = 512 MiB", "a size with its unit, go in quotes"),
        (SERVER + "[request]\nbody = { stream = True }", "true and false in lower case"),
        (SERVER + "[request]\nbody = {\n a = 1 }", "stays on one line"),
        (SERVER + '[request]\nbody = { "a": 1 }', "with no colon"),
        (SERVER + "[request]\ntimeout_s = 1,5", "with a decimal point"),
        (SERVER + "[gates]\nmin_free_percent = 150", "from 0 to 100"),
        (SERVER + "[request]\ntimeout_s = true", "request.timeout_s: should not be true or false"),
        (SERVER + "[request]\nprotocol = 'grpc'", f"should be {PROTOCOL_NAMES}"),
        (SERVER + "[request]\nprotocol = 'json'", "needs a path"),
        (SERVER + "[request]\nbody = { response_format = 'pcm' }", "sample_rate = 24000"),
        (SERVER + "[request]\nbody = { input = 'x' }", "where each case's text goes"),
        (SERVER + "[request]\nbody = { seed = nan }", "request.body.seed: JSON cannot carry nan"),
        (SERVER + "[request]\napi_key_env = 'sk-123'", "should be the name of an environment variable"),
        (SERVER + "[assets.m]\nrepo = 'a/b'", "assets.m: repo needs a revision"),
        (SERVER + "[assets.m]\npath = 'absent'", "assets.m: there is no file or folder"),
        (SERVER + "env = { M = '{assets.modle}' }\n[assets.model]\npath = '.'", "did you mean 'assets.model'?"),
        ("[server]\ncommand = 'python -m x'", 'write a list of words: ["python", "-m", "x"]'),
        ("[server]\ncommand = [\u201cx\u201d]", "use straight quotes"),
        ("[server]\nurl = 'http://me:pw@127.0.0.1'", "should hold no password"),
        ("[server]\nurl = '127.0.0.1:80'", 'should look like "http://'),
        (SERVER + "url = 'http://127.0.0.1'", "give either command"),
        ("", "server: is required"),
        ("corpus = 'absent.jsonl'\n" + SERVER, "corpus: there is no file"),
        ("format_version = 2\n" + SERVER, "upgrade campaign"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("#" * 2**21, "over the limit of 1 MiB"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_arm_is_named(tmp_path, arm, message):
    with pytest.raises(CampaignError) as refusal:
        frozen_hash(tmp_path, arm)
    assert str(refusal.value).startswith(str(tmp_path / "arm.toml"))
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"id": "a", "text": "x"}\n\n{"id": "a", "text": "y"}', "line 3: the id 'a' is already on line 1"),
        (b'{"id": "a", "text": " "}', "line 1: text: should not be empty"),
        (b'{"text": "x"}', "line 1: id: is required"),
        (b'{"id": "a", "text": "x", "text": "y"}', "the key 'text' appears twice"),
        (b'{"id": "a", "text": "\\ud800"}', "surrogate"),
        (b'{"id": "a", "text": "x", "note": 1e999}', "line 1"),
        (b'{"id": "a", "text": "caf\xe9"}', "line 1: this is not UTF-8"),
        (b"Hello there.", "line 1: not valid JSON"),
        (b"```json", "remove the Markdown fence"),
        (b'{"id": "a", "text": "x"},', "remove the comma"),
        (b'{"id": "\\u00e9", "text": "x"}\n{"id": "e\\u0301", "text": "y"}', "is already on line 1"),
        (b"\n", "there are no cases"),
    ],
)
def test_a_bad_corpus_is_named(tmp_path, content, message):
    (tmp_path / "cases.jsonl").write_bytes(content)
    with pytest.raises(CampaignError, match=r"cases\.jsonl") as refusal:
        read_corpus(tmp_path / "cases.jsonl")
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("arm", "message"),
    [
        ({"gates": {"max_swap": "1GiB"}}, "did you mean 'max_swap_growth'?"),
        ({"server": {"command": ["no-such-program"]}}, "'no-such-program' was not found"),
        ({"server": {"cwd": "absent"}}, "there is no folder"),
        ({"server": {"env": {"A": "{vars.a}"}}, "vars": {"a": ""}}, "pass --var a=VALUE or set CAMPAIGN_VAR_A"),
        ({"request": {"api_key_env": "UNSET_KEY"}}, "UNSET_KEY is not set"),
        ({"assets": {"m": {"repo": "a/b", "revision": "c", "files": ["d"]}}}, "could not fetch a/b"),
    ],
)
def test_bad_input_is_one_line_and_launches_nothing(sim, arm, message):
    sim.env["HF_HUB_OFFLINE"] = "1"
    result = sim.run(**arm)
    assert (result.code, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert "arm.toml" in result.stderr
    assert message in result.stderr
    assert not (sim.stage / "pids").exists()
    assert not sim.runs.exists()


def test_the_hash_is_the_same_for_everyone_and_hides_whoever_asks(sim):
    arm = sim.arm(description="by alice", server={"command": ["sh", "-I/srv/tts/lib", "alice@box:/x", "{port}"]})
    seen = {}
    for user, home in (("bob", "/home/bob"), ("alice", "/srv/tts")):
        seen[user] = sim.cli("check", arm, "--json", env=sim.env | {"LOGNAME": user, "HOME": home}).json

    assert seen["alice"]["resolved_tts_configuration_sha256"] == seen["bob"]["resolved_tts_configuration_sha256"]
    assert seen["alice"]["configuration"]["server"]["command"][1:3] == ["-I~/lib", "<user>@box:/x"]
    assert "alice" not in json.dumps(seen["alice"])
    assert FrozenArm(**seen["alice"]).has_its_hash()


def test_what_is_probably_a_slip_is_pointed_out(sim):
    request = {"body": {"max_tokens": 256, "voice": "{vars.v}", "template": "{text} {prot}"}}
    result = sim.cli("check", sim.arm(request=request, vars={"v": "a"}, remedy={"field": "max_tokns", "values": [1]}))
    assert (result.code, len(result.stderr.splitlines())) == (0, 3)
    for words in ("did you mean 'port'?", "not part of the arm's hash", "did you mean 'max_tokens'?"):
        assert words in result.stderr


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"playout.max_stall_ms": 0.2}, "for 0.2 s, write 200"),
        ({"gates.min_free_percent": 0.15}, "for 15%, write 15"),
        ({"promotion.max_error_percent": 0.05}, "for 5%, write 5"),
        ({"promotion.min_cases": 61}, "no run can meet it"),
        ({"request.body.stream": "True"}, "write true unquoted"),
        ({"request.protocol": "codec-ws"}, "there is no codec.decoder"),
        ({"load.arrivals_per_s": [0.1]}, "is under 5 requests"),
        ({"load": {"concurrency": [2], "soak_concurrency": 2}}, "does nothing without soak_s"),
        ({"request.case_fields.voice": "speaker"}, "no case has 'voice'"),
    ],
)
def test_a_likely_slip_in_a_later_table_is_one_warning(overrides, words):
    (warning,) = config_warnings(resolve_arm("piper-john", {}, overrides))
    assert words in warning


def test_check_shows_what_a_run_would_do(sim):
    arm = sim.arm(
        request={"protocol": "openai-ws", "body": {"voice": "a"}},
        gates={"max_server_memory": "512MB"},
        playout={"max_stall_ms": 100},
        load={"concurrency": [1, 4], "arrivals_per_s": [2], "soak_s": 600},
        promotion={"min_cases": 3},
    )
    shown = sim.cli("check", arm, "--set", "request.body.speed=2").stdout
    for words in (
        '{"type": "session.config", "stream_audio": true, "response_format": "pcm", "voice": "a", "speed": 2}',
        "request.body.speed = 2",
        "(512000000 bytes)",
        "max_stall_ms: 100",
        "about 12.2 min in all",
        "at least 3 cases",
    ):
        assert words in shown


def test_a_secret_is_masked_however_a_server_escapes_it(sim, monkeypatch):
    monkeypatch.setenv("TOKEN", secret := 'p\u00e4ss/word+"1"\nsecond-line')
    masker = Masker(resolve_arm(str(sim.arm(server={"pass_env": ["TOKEN"]})), {}).secrets())
    escaped = json.dumps(secret)[1:-1]
    for spelling in (escaped, escaped.replace("/", "\\/"), quote(secret, safe=""), repr(secret)[1:-1], "second-line"):
        assert masker.mask(spelling.encode()) == b"[secret]"


@pytest.mark.parametrize(
    "command", [["check", "~nobody0/a.toml"], ["show", "~nobody0"], ["show", "x" * 300], ["replay", "x" * 300]]
)
def test_a_name_that_leads_nowhere_is_refused(sim, command):
    assert sim.cli(*command, "--runs-dir", "~nobody0").code == 2


def test_local_arms_come_before_shipped_ones_and_a_broken_one_is_listed(sim):
    local = sim.folder / "configs" / "arms"
    local.mkdir(parents=True)
    (local / "piper-john.toml").write_text(SERVER)
    (local / "broken.toml").write_text("[")
    arms = {arm["name"]: arm for arm in sim.cli("arms", "--json").json}

    assert (arms["piper-john"]["shipped"], "not valid TOML" in arms["broken"]["error"]) == (False, True)
    assert sim.cli("check", "piper-john", "--json").json["configuration"]["server"]["command"] == ["sh", "{port}"]
    assert "did you mean 'piper-tight'?" in sim.cli("check", "piper-tigth").stderr


def test_an_asset_from_the_hub_must_have_its_declared_hash(sim):
    commit = "ab" * 20
    snapshot = sim.folder / "hub" / "models--a--b" / "snapshots" / commit
    snapshot.mkdir(parents=True)
    (snapshot / "weights").write_bytes(b"damaged")
    sim.env |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(sim.folder / "hub")}
    result = sim.run(assets={"m": {"repo": "a/b", "revision": commit, "sha256": {"weights": "0" * 64}}})
    assert (result.code, f"not the arm's {'0' * 64}" in result.stderr) == (2, True)


def test_the_published_schemas_are_the_models():
    for name, schema in schemas.generated().items():
        assert schemas.published(name) == json.loads(json.dumps(schema)), "run `make schemas`"


def test_the_arm_schema_takes_the_shipped_arms_and_refuses_a_typo():
    schema = schemas.published("arm.schema.json")
    for path in (SHIPPED / "arms").glob("*.toml"):
        jsonschema.validate(tomllib.loads(path.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"server": {"comand": ["x"]}}, schema)
