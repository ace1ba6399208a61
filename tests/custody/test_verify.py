"""`verify` and `collect`, on copies of one run that a swap stop ended."""

import hashlib
import shutil
import zipfile

import pytest
from simulator.driver import Sim, step
from simulator.forgery import sign_again

import campaign

EVIDENCE = [
    *("arm.json", "corpus.jsonl", "runtime.json", "resource-trace.jsonl", "guard.jsonl", "cases.jsonl", "ending.json"),
    *("server.log", "events.jsonl", "audio/request-0002.source.wav", "audio/request-0001.16k.wav"),
]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    sim = Sim(tmp_path_factory.mktemp("original"))
    sim.script(2, step("answer", status=500, text="a private traceback"))
    sim.script(3, step("host", grow_swap_mib=600), step("hang"))
    assert sim.run(cases=4).code == 3
    yield sim
    sim.close()


@pytest.fixture
def run(original, sim, monkeypatch):
    """A moved copy, on a machine that has the same key."""
    shutil.copytree(original.home, sim.home)
    monkeypatch.setenv("CAMPAIGN_HOME", str(sim.home))
    return shutil.copytree(original.latest, sim.folder / "moved")


def statuses(result):
    return [check.status for check in (result.signature, result.trust, result.evidence, result.verdict)]


def test_a_moved_run_passes_whatever_a_mac_left_in_it(run, sim):
    for litter in (".DS_Store", "audio/._request-0001.16k.wav", "__MACOSX/x"):
        (run / litter).parent.mkdir(exist_ok=True)
        (run / litter).write_bytes(b"x")
    result = sim.cli("verify", run, "--json")
    assert (result.code, result.json["ok"]) == (0, True)
    assert [result.json[part]["status"] for part in ("signature", "trust", "evidence", "verdict")] == ["pass"] * 4


@pytest.mark.parametrize("name", EVIDENCE)
def test_a_changed_file_fails_even_where_others_may_be_withheld(run, name):
    with (run / name).open("ab") as file:
        file.write(b" ")
    result = campaign.verify(run, allow_withheld=True)
    assert (bool(result), result.signature.status, result.evidence.detail) == (False, "pass", f"changed: {name}")


@pytest.mark.parametrize("name", EVIDENCE)
def test_only_what_a_public_copy_withholds_may_be_missing(run, name):
    (run / name).unlink()
    strict, lenient = campaign.verify(run), campaign.verify(run, allow_withheld=True)
    assert (strict.ok, f"missing: {name}" in strict.evidence.detail) == (False, True)
    is_private = name in ("server.log", "events.jsonl")
    assert (lenient.ok, name in lenient.withheld) == (is_private, is_private)


def test_a_clip_cannot_be_replaced_by_withholding_its_row(run, sim):
    (run / "cases.jsonl").unlink()
    (run / "audio/request-0002.16k.wav").write_bytes(b"another clip")
    result = sim.cli("verify", run, "--allow-withheld")
    assert (result.code, "missing: cases.jsonl" in result.stdout) == (1, True)


def test_a_false_verdict_cannot_hide_behind_a_withheld_input(run, sim):
    sign_again(run, lambda a: a["promotion"].update(status="promotable", promotable=True))
    (run / "ending.json").unlink()
    result = sim.cli("verify", run, "--allow-withheld", "--json")
    assert (result.code, result.json["ok"], result.json["evidence"]["status"]) == (1, False, "fail")


@pytest.mark.parametrize("name", ["notes.txt", ".hidden", "audio/request-0009.16k.wav"])
def test_an_added_file_fails(run, sim, name):
    (run / name).write_bytes(b"x")
    result = sim.cli("verify", run, "--allow-withheld")
    assert (result.code, f"added: {name}" in result.stdout) == (1, True)


def test_a_link_is_never_followed(run, original):
    (run / "server.log").unlink()
    (run / "server.log").symlink_to(original.latest / "server.log")
    assert campaign.verify(run, allow_withheld=True).evidence.detail == "not a plain file of this run: server.log"


@pytest.mark.parametrize(
    ("name", "damage", "words"),
    [
        ("assessment.json", lambda content: content + b"\n", "does not match"),
        ("assessment.json.sig", lambda content: content[:-60], "is damaged"),
        ("assessment.json.sig", None, "assessment.json.sig is missing"),
        ("assessment.json", None, "has no assessment.json"),
    ],
)
def test_a_broken_signature_fails(run, name, damage, words):
    (run / name).write_bytes(damage((run / name).read_bytes())) if damage else (run / name).unlink()
    result = campaign.verify(run, allow_withheld=True)
    assert (result.ok, result.signature.status, words in result.signature.detail) == (False, "fail", True)


def test_an_unknown_signer_fails_until_the_printed_line_is_trusted(original, sim):
    refused = sim.cli("verify", original.latest)
    line = original.cli("key").stdout
    (sim.folder / "signers").write_bytes(("# ours\n" + line).replace("\n", "\r\n").encode("utf-8-sig"))

    assert (refused.code, "unknown signer SHA256:" in refused.stdout, line in refused.stdout) == (1, True, True)
    assert sim.cli("verify", original.latest, "--signers", "signers").code == 0
    assert not sim.home.exists()


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda a: a.update(outcome="complete"), 'outcome is "complete", but the evidence gives "incomplete-resource"'),
        (lambda a: a["resource_gate"].update({"pass": True}), "resource_gate.pass"),
        (lambda a: a["resource_gate"].update(stop_reason=None), "resource_gate.stop_reason"),
        (lambda a: a["resource_gate"]["gates"][0].update(status="pass"), "resource_gate.gates.status"),
        (lambda a: a["tts"].update(successful_warm_cases=4), "tts.successful_warm_cases"),
        (lambda a: a["tts"]["failed_warm_cases"].pop(), "tts.failed_warm_cases"),
        (lambda a: a["promotion"].update(status="promotable"), "promotion.status"),
        (lambda a: a["promotion"].update(promotable=True), "promotion.promotable"),
        (lambda a: a["promotion"].update(not_judged=[]), "promotion.not_judged"),
        (lambda a: a["promotion"].pop("winner"), 'promotion.winner is "(absent)", but the evidence gives null'),
        (lambda a: a["host_contention"].update(busy=True), "host_contention.busy"),
        (lambda a: a.update(fingerprint_sha256="0" * 64), "fingerprint_sha256"),
        (lambda a: a.update(resolved_tts_configuration_sha256="0" * 64), "resolved_tts_configuration_sha256"),
    ],
)
def test_a_well_signed_verdict_that_the_evidence_does_not_support_fails(run, edit, words):
    sign_again(run, edit)
    result = campaign.verify(run)
    assert (statuses(result), words in result.verdict.detail) == (["pass", "pass", "pass", "fail"], True)


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("arm.json", "536870912", "936870912", "does not have the hash"),
        ("corpus.jsonl", "Text", "Test", "not the corpus"),
    ],
)
def test_the_arm_and_corpus_must_be_the_frozen_ones(run, name, old, new, words):
    (run / name).write_text((run / name).read_text().replace(old, new))
    sign_again(run)
    assert words in campaign.verify(run).verdict.detail


def test_prose_and_statistics_are_not_compared(run):
    sign_again(run, lambda a: a.update(outcome_reason="other words", performance={"cached_cases": []}, limitations=[]))
    assert campaign.verify(run).ok


def test_evidence_cannot_be_dropped_by_leaving_it_off_the_list(run):
    sign_again(run, lambda a: a.update(source_records=[r for r in a["source_records"] if r["file"] != "guard.jsonl"]))
    (run / "guard.jsonl").unlink()
    assert campaign.verify(run, allow_withheld=True).evidence.detail == "not listed in the assessment: guard.jsonl"


def test_a_name_in_someone_elses_assessment_is_never_a_path(run, sim):
    (sim.folder / "outside").write_bytes(b"")
    record = {"file": "../outside", "sha256": hashlib.sha256(b"").hexdigest()}
    sign_again(run, lambda a: a["source_records"].append(record))
    assert campaign.verify(run).evidence.detail.startswith("missing: ../outside")


def test_newer_rules_mean_upgrade(run, sim):
    sign_again(run, lambda a: a.update(rules_version=99, tts="something new"))
    result = sim.cli("verify", run)
    assert (result.code, "upgrade campaign" in result.stdout, "fail" in result.stdout) == (1, True, False)


def test_a_newer_format_means_upgrade(run):
    (run / "ending.json").write_text('{"format_version": 2}')
    sign_again(run)
    assert "upgrade campaign" in campaign.verify(run).verdict.detail


def test_a_pair_may_lie_among_other_files(run, sim):
    sim.cli("collect", run, "--output", ".")
    assert sim.cli("verify", "assessment.json", "--signature-only").code == 0


def test_collect_warns_of_a_copy_that_will_not_verify(run, sim):
    assert sim.cli("collect", run, "--output", "sound.zip").stderr == ""
    (run / "server.log").write_text("edited")
    assert "will not verify: changed: server.log" in sim.cli("collect", run, "--output", "run.zip").stderr


def test_a_zip_passes_with_or_without_its_folder(run, sim):
    assert sim.cli("collect", run, "--output", "flat.zip").code == 0
    shutil.make_archive(sim.folder / "nested", "zip", sim.folder, "moved")
    for name in ("flat.zip", "nested.zip"):
        assert statuses(campaign.verify(sim.folder / name)) == ["pass"] * 4
        assert campaign.load(sim.folder / name).outcome == "incomplete-resource"


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("name", ["../escape", "/absolute", "cases.jsonl"])
def test_a_zip_with_a_stray_or_repeated_name_fails(run, sim, name):
    sim.cli("collect", run, "--output", "run.zip")
    with zipfile.ZipFile(sim.folder / "run.zip", "a") as archive:
        archive.writestr(name, "x")
    assert campaign.verify(sim.folder / "run.zip").evidence.detail == f"not a plain file of this run: {name}"


def test_a_cut_zip_fails(run, sim):
    sim.cli("collect", run, "--output", "run.zip")
    (sim.folder / "run.zip").write_bytes((sim.folder / "run.zip").read_bytes()[:-100])
    assert "nor a whole zip" in campaign.verify(sim.folder / "run.zip").signature.detail


def test_a_collected_pair_passes_only_when_the_signature_alone_is_asked_for(run, sim):
    assert sim.cli("collect", run, "--output", "pair").stderr == ""
    lenient, alone = (sim.cli("verify", "pair", flag) for flag in ("--allow-withheld", "--signature-only"))

    assert sorted(path.name for path in (sim.folder / "pair").iterdir()) == ["assessment.json", "assessment.json.sig"]
    assert (sim.cli("verify", "pair").code, lenient.code, alone.code) == (1, 1, 0)
    assert "--signature-only" in lenient.stdout
    assert "its verdict was not checked" in alone.stdout
    (sim.folder / "pair/assessment.json").write_bytes((run / "assessment.json").read_bytes() + b" ")
    assert not campaign.verify(sim.folder / "pair", signature_only=True)


def test_a_public_bundle_withholds_the_servers_words_and_still_proves_the_verdict(run, sim):
    sim.cli("collect", run, "--output", "public.zip", "--public")
    result = campaign.verify(sim.folder / "public.zip", allow_withheld=True)

    assert statuses(result) == ["pass", "pass", "withheld", "pass"]
    assert result.withheld == ("audio/request-0003.source.bin", "events.jsonl", "server.log")
    assert not campaign.verify(sim.folder / "public.zip").ok


@pytest.mark.parametrize("output", ["taken.zip", "taken", "moved/inside.zip"])
def test_collect_overwrites_nothing_and_leaves_the_run_alone(run, sim, output):
    (sim.folder / "taken").mkdir()
    for name in ("taken.zip", "taken/assessment.json"):
        (sim.folder / name).write_text("mine")

    assert sim.cli("collect", run, "--output", output).code == 2
    assert {(sim.folder / name).read_text() for name in ("taken.zip", "taken/assessment.json")} == {"mine"}
    assert campaign.verify(run).ok
