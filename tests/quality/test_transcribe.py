"""`transcribe`, and the transcription that an arm asks for, against a scripted endpoint."""

import json
import shutil
import signal
import sys
import threading

import jsonschema
import pytest
import schemas
from simulator.daemon import start_daemon
from simulator.driver import Sim, free_port, rows_of, step, wait_until
from simulator.paths import REPOSITORY
from simulator.transcriber import Transcriber

from campaign.arms.transcription import Transcription
from campaign.corpora.corpus import Case
from campaign.quality.transcription.choice import RecogniserOverrides, for_corpus, is_as_frozen, settings_for
from campaign.quality.transcription.recognisers import RemoteRecogniser, transcription_url
from campaign.quality.transcription.whisper_files import find_model
from campaign.support.errors import CampaignError

FORMAT_1 = REPOSITORY / "tests" / "fixtures" / "format-1"
KEY = "sk-0123456789abcdef"
CASES = [
    {"id": "gate", "text": "Do not open it.", "category": "negation", "language": "en-GB"},
    {"id": "boxes", "text": "Take 13 boxes.", "category": "numbers"},
    {"id": "weather", "text": "今天很好。", "category": "chinese", "language": "zh"},
]


@pytest.fixture(scope="module")
def one_run(tmp_path_factory):
    sim = Sim(tmp_path_factory.mktemp("spoken"))
    (sim.folder / "cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in CASES))
    sim.script("every", step("answer", seconds=1))
    assert sim.run(corpus="cases.jsonl").code == 0
    yield sim
    sim.close()


@pytest.fixture
def run(sim, one_run):
    """A copy of a complete run, and of the key that signed it."""
    shutil.copytree(one_run.home, sim.home)
    shutil.copytree(one_run.runs, sim.runs)
    return sim.latest


class Hold:
    """An answer that waits until the test lets it go."""

    def __init__(self, text):
        self.text, self.reached, self.released = text, threading.Event(), threading.Event()

    def __call__(self):
        self.reached.set()
        self.released.wait(120)
        return self.text

    def wait(self):
        wait_until(self.reached.is_set, "the clip to be sent")


def flags(assessment):
    flagged = assessment["independent_quality"]["flagged_cases"]
    return {case["case_id"]: [reason["kind"] for reason in case["reasons"]] for case in flagged}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_rates_flags_and_the_recogniser_are_signed(sim, run):
    before = sim.assessment
    sim.env["ASR_KEY"] = KEY
    with Transcriber(run, {"gate": "Do open it.", "boxes": "Take thirteen boxes", "weather": "今天很号"}) as endpoint:
        options = ("--endpoint", endpoint.url, "--model", "large", "--api-key-env", "ASR_KEY", "--json")
        result = sim.cli("transcribe", "latest", *options)
        again = sim.cli("transcribe", "latest", *options)

    assert (result.code, result.json) == (0, sim.assessment), result
    jsonschema.validate(result.json, schemas.published("assessment.schema.json"))
    quality = result.json["independent_quality"]
    assert (quality["asr_status"], flags(result.json)) == ("complete", {"gate": ["negation"]})
    assert {"op": "delete", "expected": "not", "heard": ""} in quality["flagged_cases"][0]["diff"]
    assert quality["confirmed_acoustic_quality_claims"] == []
    rates = quality["error_rates"]["by_category"]
    assert {name: (rate["unit"], rate["plain"], rate["normalised"]) for name, rate in rates.items()} == {
        "negation": ("word", 1 / 4, 1 / 4),
        "numbers": ("word", 1 / 3, 0),
        "chinese": ("character", 1 / 4, 1 / 4),
    }
    assert [quality["recogniser"][key] for key in ("model", "sha256", "as_frozen")] == ["large", None, False]
    assert "1/3 gate: needs listening (negation)" in result.stderr
    assert all(result.json[section] == before[section] for section in ("resource_gate", "performance", "tts"))
    assert sim.cli("verify", "latest").code == 0

    assert [request["fields"].get("language") for request in endpoint.requests] == ["en", None, "zh"]
    sent, row = endpoint.requests[0], rows_of(run / "cases.jsonl")[1]
    assert sent["fields"] == {"model": "large", "response_format": "json", "temperature": "0", "language": "en"}
    assert sent["audio"] == (run / row["canonical_audio"]["file"]).read_bytes()
    assert sent["authorization"] == f"Bearer {KEY}"
    assert not any(KEY.encode() in content for content in contents(sim.folder).values())
    assert (again.json, "nothing was added" in again.stderr) == (result.json, True)


def test_a_language_that_the_checks_do_not_know_is_named(sim):
    labels = {"a": "Deutsch", "b": "pol", "c": "Germna", "d": "English", "e": "Tagalog"}
    rows = (json.dumps({"id": name, "text": f"Ja nicht {name}", "language": label}) for name, label in labels.items())
    (sim.folder / "cases.jsonl").write_text("\n".join(rows))
    assert "'Germna' is not a known language" in sim.run(corpus="cases.jsonl").stderr
    with Transcriber(sim.latest, {"a": "Ja a"}) as endpoint:
        result = sim.cli("transcribe", "latest", "--endpoint", endpoint.url, "--json")

    assert [request["fields"].get("language") for request in endpoint.requests] == ["de", "pl", None, "en", "tl"]
    assert "negation" in flags(result.json)["a"]
    german, polish, unknown, _ = (entry for entry in result.json["promotion"]["not_judged"] if "meaning: " in entry)
    assert german.startswith("meaning: in German (de), fractions")
    assert polish.startswith("meaning: in Polish (pl), negations")
    assert unknown.startswith("meaning: 'Germna' is not a known language")
    assert [
        entry.partition(", so")[0] for entry in result.json["promotion"]["not_judged"] if "alignment: " in entry
    ] == [
        "alignment: the aligner knows only English",
        "alignment: the aligner could not be fetched",
    ]
    assert [row["language"] for row in rows_of(sim.latest / "corpus.jsonl")] == list(labels.values())
    assert sim.cli("verify", "latest").code == 0


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=lambda how: how.name)
def test_an_interrupted_transcription_leaves_the_run_alone_and_resumes(sim, run, how):
    before, hold = contents(run), Hold("Take 13 boxes.")
    with Transcriber(run, {"gate": "Do open it.", "boxes": hold}) as endpoint:
        process = sim.start("transcribe", run, "--endpoint", endpoint.url)
        hold.wait()
        process.send_signal(how)
        assert sim.finish(process).code == (5 if how == signal.SIGINT else -how)
        assert contents(run) == before
        hold.released.set()
        (notes,) = (sim.home / "transcribing").iterdir()
        notes.write_text(notes.read_text() + '\n{"format_version": 1, "requ')
        result = sim.cli("transcribe", run, "--endpoint", endpoint.url, "--json")

    assert [request["request_id"][-1] for request in endpoint.requests] == ["2", "3", "3", "4"]
    assert (flags(result.json), notes.exists()) == ({"gate": ["negation"]}, False)


def test_a_transcription_and_a_run_exclude_each_other(sim, run):
    hold = Hold("Do not open it.")
    sim.script(1, step("mark", name="busy"), step("hang"))
    with Transcriber(run, {"gate": hold}) as endpoint:
        transcribing = sim.start("transcribe", run, "--endpoint", endpoint.url)
        hold.wait()
        refused = sim.run()
        assert (refused.code, "being transcribed" in refused.stderr, sim.requests) == (2, True, [])
        hold.released.set()
        assert sim.finish(transcribing).code == 0

        sim.start("run", sim.arm())
        sim.reached("busy")
        refused = sim.cli("transcribe", run, "--endpoint", endpoint.url, "--model", "other")
        assert (refused.code, "transcribe when it has ended" in refused.stderr, len(endpoint.requests)) == (2, True, 3)


def test_changed_audio_is_never_sent_or_signed_over(sim, run):
    audio = run / rows_of(run / "cases.jsonl")[3]["canonical_audio"]["file"]
    original = audio.read_bytes()

    def change():
        audio.write_bytes(original[:-2] + b"\1\1")
        return "Do not open it."

    with Transcriber(run, {"gate": change}) as endpoint:
        during, after = (sim.cli("transcribe", run, "--endpoint", endpoint.url) for _ in range(2))
    assert (during.code, "has changed since" in during.stderr) == (2, True), during
    assert (after.code, "does not verify" in after.stderr) == (2, True), after
    assert (len(endpoint.requests), (run / "steps").exists()) == (2, False)


def test_an_incomplete_run_is_transcribed_and_stays_rejected(sim):
    sim.script(3, step("host", grow_swap_mib=600), step("hang"))
    assert sim.run(cases=4).code == 3
    with Transcriber(sim.latest) as endpoint:
        result = sim.cli("transcribe", "latest", "--endpoint", endpoint.url, "--json")
    quality = result.json["independent_quality"]
    assert (result.code, quality["asr_status"], quality["error_rates"]["overall"]["cases"]) == (0, "partial", 2)
    assert (result.json["outcome"], result.json["promotion"]["status"]) == ("incomplete-resource", "rejected")


def test_a_run_of_the_first_release_is_transcribed_and_has_its_audio_checked(sim):
    run = shutil.copytree(FORMAT_1 / "complete", sim.folder / "old")
    original, signers = (run / "assessment.json").read_bytes(), sim.folder / "signers"
    signers.write_text((FORMAT_1 / "signers").read_text() + sim.cli("key").stdout)
    with Transcriber(run, {"two": "The second."}) as endpoint:
        untrusted = sim.cli("transcribe", run, "--endpoint", endpoint.url)
        result = sim.cli("transcribe", run, "--endpoint", endpoint.url, "--signers", signers, "--json")
    assert (untrusted.code, len(endpoint.requests)) == (2, 3)
    assert flags(result.json)["two"] == ["too_short", "missing_ending"]
    assert (run / "steps" / "0001" / "previous-assessment.json").read_bytes() == original
    assert sim.cli("verify", run, "--signers", signers).code == 0


def test_a_run_with_no_success_has_nothing_to_transcribe(sim):
    sim.script("startup", step("exit", code=1))
    with Transcriber(sim.runs) as endpoint:
        result = sim.run(transcription={"automatic": True, "endpoint": endpoint.url})
        assert (result.code, "no case succeeded" in result.stderr) == (4, True), result
        result = sim.cli("transcribe", "latest")
    assert (result.code, "nothing to transcribe" in result.stderr) == (2, True), result


def test_without_the_extra_a_run_verifies_and_transcribing_says_what_to_install(sim, run):
    with Transcriber(run) as endpoint:
        assert sim.cli("transcribe", run, "--endpoint", endpoint.url).code == 0
    site = sim.folder / "site"
    site.mkdir()
    hidden = ["ctranslate2", "faster_whisper", "jellyfish", "jiwer", "rapidfuzz", "safetensors", "whisper_normalizer"]
    hidden += ["num2words", "onnx", "onnxruntime"]
    (site / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({hidden}))")
    sim.env["PYTHONPATH"] += f":{site}"

    assert sim.cli("verify", run).code == 0
    for result in (sim.cli("transcribe", run), sim.run(transcription={"automatic": True})):
        assert (result.code, "campaign-runner[quality]" in result.stderr) == (2, True), result
    assert sim.requests == []


def test_an_arm_that_asks_is_transcribed_with_the_server_down_and_the_lock_held(sim):
    hold = Hold("Text number nine.")
    with Transcriber(sim.runs, {"case-2": hold}) as endpoint:
        process = sim.start("run", sim.arm(transcription={"automatic": True, "endpoint": endpoint.url}), "--json")
        hold.wait()
        assert (sim.survivors(), sim.assessment["outcome"], sim.run().code) == ([], "complete", 2)
        hold.released.set()
        result = sim.finish(process)
    assert (result.code, result.json) == (0, sim.assessment)
    assert "number" in flags(result.json)["case-2"]
    assert result.json["independent_quality"]["recogniser"]["as_frozen"]


@pytest.mark.parametrize("mishap", ["signal", "refusal"])
def test_an_automatic_transcription_that_stops_costs_nothing_of_the_run(sim, mishap):
    hold = Hold((503, "busy"))
    with Transcriber(sim.runs, {"case-2": hold}) as endpoint:
        process = sim.start("run", sim.arm(transcription={"automatic": True, "endpoint": endpoint.url}), "--json")
        hold.wait()
        process.terminate() if mishap == "signal" else hold.released.set()
        result = sim.finish(process)
        assert (result.code, result.json["independent_quality"]["asr_status"]) == (0, "not_evaluated")
        assert "`campaign transcribe" in result.stderr
        hold.released.set()
        endpoint.heard.clear()
        resumed = sim.cli("transcribe", "latest", "--json")
    assert (resumed.json["independent_quality"]["asr_status"], len(endpoint.requests)) == ("complete", 4)


def test_an_arm_that_asks_is_refused_before_launch_without_its_key(sim):
    endpoint = f"http://127.0.0.1:{free_port()}"
    result = sim.run(transcription={"automatic": True, "endpoint": endpoint, "api_key_env": "ASR_KEY"})
    assert (result.code, "ASR_KEY is not set" in result.stderr, sim.requests) == (2, True, [])


def test_the_daemon_transcribes_with_its_own_copy_of_the_key(sim):
    with Transcriber(sim.runs) as endpoint:
        arm = sim.arm(transcription={"automatic": True, "endpoint": endpoint.url, "api_key_env": "ASR_KEY"})
        other = sim.arm("other", transcription={"automatic": True, "endpoint": endpoint.url, "api_key_env": "NEW_KEY"})
        sim.env["ASR_KEY"] = KEY
        daemon = start_daemon(sim)
        sim.env["NEW_KEY"] = KEY
        refused = sim.cli("submit", other)
        assert (refused.code, "lacks NEW_KEY" in refused.stderr) == (2, True), refused
        assert sim.cli("submit", arm).code == 0
        assert [job["outcome"] for job in daemon.drained(1)] == ["complete"]
    assert sim.assessment["independent_quality"]["asr_status"] == "complete"
    assert endpoint.requests[0]["authorization"] == f"Bearer {KEY}"


def test_the_api_returns_the_transcribed_run(sim):
    program = "import campaign, sys; print(campaign.run(sys.argv[1]).assessment['independent_quality']['asr_status'])"
    with Transcriber(sim.runs) as endpoint:
        arm = sim.arm(transcription={"automatic": True, "endpoint": endpoint.url})
        assert sim.finish(sim.spawn([sys.executable, "-c", program, arm], stdout=-1, text=True)).stdout == "complete\n"


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ((401, f"bad key {KEY}"), r"HTTP 401: bad key \*\*\*.*--api-key-env"),
        ((404, "no such model"), "HTTP 404: no such model.*--model"),
        ((302, ""), "HTTP 302"),
        ((200, "<html>"), "should answer.*<html>"),
        ((200, '{"text": null}'), "should answer"),
        ((200, "x" * 2**21), "over 1 MiB"),
    ],
    ids=["key", "model", "redirect", "page", "null", "flood"],
)
def test_a_bad_answer_is_an_error_and_never_a_transcript(one_run, monkeypatch, answer, said):
    monkeypatch.setenv("ASR_KEY", KEY)
    with Transcriber(one_run.latest, {"gate": lambda: answer}) as endpoint, pytest.raises(CampaignError, match=said):
        RemoteRecogniser(Transcription(endpoint=endpoint.url, api_key_env="ASR_KEY")).hear(
            b"", name="request-0002", language=None
        )


def test_an_endpoint_that_is_down_is_named(one_run):
    with Transcriber(one_run.latest) as endpoint:
        recogniser = RemoteRecogniser(Transcription(endpoint=endpoint.url))
    with pytest.raises(CampaignError, match="check that it is up"):
        recogniser.hear(b"", name="request-0002", language=None)


@pytest.mark.parametrize("path", ["", "/", "/v1", "/v1/ ", "/v1/audio/transcriptions"])
def test_an_endpoint_may_be_typed_in_several_ways(path):
    typed = Transcription(endpoint=f"http://127.0.0.1:8000{path}").endpoint
    assert transcription_url(typed) == "http://127.0.0.1:8000/v1/audio/transcriptions"


def test_an_arms_key_goes_only_to_its_endpoint_and_a_stranger_chooses_none():
    frozen = Transcription(endpoint="http://127.0.0.1:8000/v1", model="large", api_key_env="ASR_KEY")
    assert is_as_frozen(settings_for(frozen, RecogniserOverrides(), is_own_run=True), frozen)
    elsewhere = settings_for(frozen, RecogniserOverrides(endpoint="http://127.0.0.1:9000"), is_own_run=True)
    assert (elsewhere.model, elsewhere.api_key_env, is_as_frozen(elsewhere, frozen)) == (None, None, False)
    assert settings_for(frozen, RecogniserOverrides(local=True), is_own_run=True) == Transcription()
    assert settings_for(frozen, RecogniserOverrides(endpoint=frozen.endpoint), is_own_run=False).api_key_env is None
    with pytest.raises(CampaignError, match="pass --endpoint, or --local"):
        settings_for(frozen, RecogniserOverrides(), is_own_run=False)


@pytest.mark.parametrize(
    ("named", "text", "model"),
    [
        ({}, "Grüße, 你好, ৳500", None),
        ({}, "नमस्ते", "openai/whisper-small"),
        ({}, "வணக்கம்", "openai/whisper-small"),
        ({"model": "openai/whisper-base"}, "नमस्ते", "openai/whisper-base"),
        ({"endpoint": "http://127.0.0.1:8000"}, "नमस्ते", None),
    ],
)
def test_a_script_that_the_default_model_cannot_write_gets_a_larger_one_unless_one_is_named(named, text, model):
    cases = [Case(id="first", text="Hello."), Case(id="second", text=text)]
    assert for_corpus(Transcription(**named), cases).model == model


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        (RecogniserOverrides(model="base"), "openai/whisper-small"),
        (RecogniserOverrides(endpoint="127.0.0.1:8000"), "should look like"),
        (RecogniserOverrides(endpoint="http://me:secret@127.0.0.1:8000"), "no password"),
        (RecogniserOverrides(api_key_env="ASR_KEY"), "goes with endpoint"),
    ],
)
def test_a_mistyped_recogniser_is_explained(overrides, said):
    with pytest.raises(CampaignError, match=said):
        settings_for(Transcription(), overrides, is_own_run=True)


def test_a_folder_that_holds_no_model_is_refused(sim, run, monkeypatch):
    monkeypatch.setenv("CAMPAIGN_HOME", str(sim.home))
    (folder := sim.folder / "model").mkdir()
    with pytest.raises(CampaignError, match=r"has no model\.safetensors"):
        find_model(str(folder))
    for name in ("model.bin", "config.json", "tokenizer.json"):
        (folder / name).write_text("{}")
    result = sim.cli("transcribe", run, "--model", "model")
    assert (result.code, "does not load" in result.stderr) == (2, True), result
