"""Corpora and traces as people save them: one hash for the same cases, and a line for each fault."""

import base64
import csv
import hashlib
import io
import json
import zipfile
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from simulator.daemon import start_daemon
from simulator.driver import step
from simulator.paths import FIXTURES

from campaign import CampaignError
from campaign.arms.arm_file import read_arm
from campaign.arms.model import Request
from campaign.arms.resolve import resolve_arm
from campaign.arms.warnings import config_warnings
from campaign.corpora.corpus import corpus_sha256, load_corpus, parse_corpus, read_corpus
from campaign.evidence.bundle import open_bundle
from campaign.evidence.signatures import allowed_signers
from campaign.evidence.trace_file import read_trace
from campaign.execution.request import RunRequest, request_for

CASES = [{"id": "007", "text": "1,250.75"}, {"id": "b", "text": '"No," said Zo\u00eb; 007.'}]
LINES = "".join(json.dumps(case) + "\n" for case in CASES)
CSV = 'id,text\n007,"1,250.75"\nb,"""No,"" said Zo\u00eb; 007."\n'
TSV = 'id\ttext\n007\t1,250.75\nb\t"No," said Zo\u00eb; 007.\n'
WAV = b"RIFF\0\0\0\0WAVE and so on"


def saved(folder, name, content, encoding="utf-8"):
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
    return path


def contents(path, encoding=None):
    return [case.content() for case in load_corpus(path, encoding=encoding).cases]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.jsonl", LINES),
        ("c.txt", LINES),
        ("c.json", json.dumps(CASES)),
        ("c.json", json.dumps({"cases": CASES}, indent=2)),
        ("c.json", "\n".join(json.dumps(case, indent=2) for case in CASES)),
        ("c.json", LINES.replace('"id"', '"ID"').replace('"text"', '"Text"')),
        ("c.csv", CSV),
        ("C.CSV", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("c.csv", CSV.replace("\n", "\r")),
        ("c.csv", 'sep=;\nThe text, in full;\n;\n ID ; Text ;\n007;1,250.75;\n;;\nb;"""No,"" said Zo\u00eb; 007.";'),
        ("c.csv", ',text,id\n0,"1,250.75",007\n1,"""No,"" said Zo\u00eb; 007.",b\n'),
        ("c.csv", CSV.replace("\nb", "\n\ufeffid,text\nb")),
        ("c.csv", TSV),
        (
            "c.txt",
            "sep=~\n" + TSV.replace("\t", "~").replace('"No," said Zo\u00eb; 007.', '"""No,"" said Zo\u00eb; 007."'),
        ),
        ("c.csv", '"A title,\ntext\n"\nText,\n"id\n",text' + CSV.removeprefix("id,text")),
        ("c.csv", 'id  , text\n"007" , "1,250.75"  \n\u200b,\nb   , """No,"" said Zo\u00eb; 007."'),
        ("c.md", '| id | text |\n|:--|---|\n| 007 | 1,250.75 |\n| b | "No," said Zo\u00eb; 007. |'),
        ("c.tsv", ("\ufeff" + TSV).encode("utf-16-be")),
        ("c.txt", TSV.encode("utf-16")),
        ("meta.lst", '007|1,250.75\n\nb|"No," said Zo\u00eb; 007.\n'),
    ],
)
def test_the_same_cases_in_any_format(tmp_path, name, content):
    assert contents(saved(tmp_path, name, content)) == CASES


@pytest.mark.parametrize("path", sorted((FIXTURES / "spreadsheets").iterdir()), ids=lambda path: path.name)
def test_a_sheet_as_libreoffice_and_gnumeric_export_it(path):
    assert contents(path, "windows-1252" if "1252" in path.name else None) == [
        {"id": "007", "text": "It costs 1,250.75; really.", "category": "numbers"}
        | {"critical_words": ["1,250.75", "really"], "request": {"speed": 1.25, "voice": "007"}},
        {"id": "b", "text": '"No," said Zo\u00eb \u2013 at the caf\u00e9.'},
        {"id": "c", "text": "Two lines:\nthis, and that.", "category": "long-form"}
        | {"critical_words": ["that"], "request": {"speed": 2, "voice": "anna"}},
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.txt", "[laughs] Yes, text\n\n007\n"),
        ("c.csv", "Text\n[laughs] Yes, text\n007\n"),
        ("c.txt", 'Text\r\n"[laughs] Yes, text"\r\n007\r\n'.encode("utf-16")),
        ("c.txt", "text;category\n[laughs] Yes, text;\n007"),
        ("c.txt", "[laughs] Yes, text\n\u200b\n007"),
        ("c.json", '["[laughs] Yes, text", "007"]'),
    ],
)
def test_texts_with_no_ids_are_numbered(tmp_path, name, content):
    expected = [{"id": "case-1", "text": "[laughs] Yes, text"}, {"id": "case-2", "text": "007"}]
    assert contents(saved(tmp_path, name, content)) == expected


@pytest.mark.parametrize(
    "text", ["<speak>Hi.</speak>", '<?xml version="1.0"?><speak>Hi.</speak>', "1,250", "{laughs} Hi."]
)
def test_plain_text_that_looks_like_another_format(tmp_path, text):
    assert [case.text for case in read_corpus(saved(tmp_path, "c.txt", f"{text}\n{text}"))] == [text, text]


@pytest.mark.parametrize("name", ["c.jsonl", "c.txt", "c.csv", "c.lst", "c.yaml", "c"])
def test_json_lines_keep_their_first_meaning_under_any_name(tmp_path, name):
    deep = json.loads("[" * 50 + "]" * 50)
    case = {"$note": "x" * 5000, "id": "a", "text": "a|b|c.wav", "Category": "x", "voice": "a.wav", "deep": deep}
    assert contents(saved(tmp_path, name, json.dumps(case))) == [case]


@given(
    st.lists(st.text("a7,;\t|\"' \n\u00e9=\u2028", min_size=1).map(str.strip).filter(bool), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_text_is_never_retyped(tmp_path_factory, texts, delimiter, encoding):
    sheet = io.StringIO()
    csv.writer(sheet, delimiter=delimiter).writerows([("id", "text"), *enumerate(texts)])
    path = saved(tmp_path_factory.mktemp("sheet"), "c.csv", sheet.getvalue(), encoding)
    assert [case.text for case in read_corpus(path)] == texts


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.csv", 'Title\nid,text\na,"x\ny"\n\na,z', "line 6: the id 'a' is already on line 3"),
        ("c.csv", "id,text\na,x\nb,", "line 3: text: should not be empty"),
        ("c.csv", "id,text\na,Hello, world", "line 2: the cell 'world' has no heading"),
        ("c.csv", 'id,text\na,"Hello\nb,x', "line 2: a quote is not closed"),
        ("c.csv", "id,text,Text\n", "line 1: two columns are headed text"),
        ("c.csv", "id,txet\na,x", "is 'txet' meant to be text?"),
        ("c.csv", "id,text\na,#NAME?", "line 2: text: #NAME? is a spreadsheet's error"),
        ("c.csv", "id;text;request.n\na;x;1,250", "write 1250 or 1.250"),
        ("c.csv", "id,text,request.n\na,x,1\nb,y,n/a", "is text on line 3 and a number on line 2"),
        ("c.csv", "id,text,request.input\na,x,y", "line 2: request.input: that is where the case's text goes"),
        ("c.csv", "id,text,request.stream\na,x,TRUE", "move it to the arm's request.body"),
        ("c.csv", "id,text\na,\u041f\u0440\u0438\u0432\u0435\u0442".encode("cp1251"), "line 2: this is not UTF-8"),
        ("c.csv", "id,text\na,\u00e9\nb,".encode() + b"\xe9", "line 3: this is not UTF-8"),
        ("c.csv", "id,text\na,caf\u00e9".encode("mac_roman"), "line 2: this is not UTF-8"),
        ("c.csv", "\u201cid\u201d,\u201ctext\u201d\na,x", "use straight quotes"),
        ("c.txt", "[\n{\u201cid\u201d: \u201ca\u201d}]", "use straight quotes"),
        ("c.csv", "a,Hello.\nb,Bye.", "put a row like id,text above"),
        ("c.txt", "a,Hello.\nb,Bye.", "save it as .csv, with a row of headings"),
        ("c.txt", "```\nHello.\n```", "line 1: remove the Markdown fence"),
        ("c.csv", "```csv\ntext\nHello.\n```", "line 4: remove the Markdown fence"),
        ("c.txt", "<!DOCTYPE html>\n<table>", "in no format of a corpus"),
        ("c.yaml", "- id: a\n  text: x", "in no format of a corpus"),
        ("c.json", '{"data": [{"id": "a", "text": "x"}]}', "an array with nothing around it"),
        ("c.xlsx", b"PK\x03\x04", "save it as CSV"),
        (
            "c.json",
            '[\n{"id": "a", "text": "x"},\n{"id": "a",\n"text": "y"}]',
            "line 3: the id 'a' is already on line 2",
        ),
        ("c.json", '[\n{"id": "a",\n"text": "x",\n}]', ": not valid JSON"),  # which line depends on the Python
        ("c.json", '[\n{"id": "a",\n"text": "x"\n"b"}]', "line 4: not valid JSON"),
        ("c.json", '[\n{"id": "a", "text": "x"},\n', "is the file cut short?"),
        ("c.json", "[1]", "1 is not a JSON object"),
        ("c.jsonl", '{"id": "a", "text": "x"\n{"id": "b", "text": "y"}', "line 1: not valid JSON"),
        ("c.txt", "{id: 'a', text: 'x'}", "line 1: not valid JSON"),
        ("c.txt", "a\tOne.\nb\tTwo.", "if those are columns"),
        ("c.lst", "a|x\nb|this | or that", "line 2: should be id|text"),
        ("c.lst", "a|Hello.|absent.wav|x", "line 1: request.ref_audio: there is no file"),
        ("c.txt", "x\n" + "y" * 100_001, "line 2: text: is over the limit of 100,000 characters"),
        ("c.csv", 'id,text\na,"' + "y" * 200_000 + '"', "line 2: a cell is over the limit"),
        ("c.txt", "x\n" * 100_001, "line 100001: a corpus holds at most 100,000 cases"),
        ("c.txt", "\n" * 2_000_001, "over the limit of 2,000,000 lines"),
        ("c.jsonl", '{"id": "a", "text": "x", "request": {"k": ' + "[" * 40 + "]" * 40 + "}}", "nested over 32 deep"),
        ("c.csv", "id,text\na,x" + "," * 20_000, "line 2: a table has at most 20,000 columns"),
        ("c.json", "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: ascii(value[-25:]),
)
def test_a_fault_is_named_with_its_line(tmp_path, name, content, message):
    with pytest.raises(CampaignError) as refusal:
        load_corpus(path := saved(tmp_path, name, content), Request().kept_of)
    assert str(refusal.value).startswith(str(path))
    assert message in str(refusal.value)


@pytest.mark.parametrize(("name", "size_mib", "limit"), [("c.lst", 65, "64 MiB"), ("a.wav", 33, "32 MiB")])
def test_a_file_over_its_limit_is_refused(tmp_path, name, size_mib, limit):
    corpus = saved(tmp_path, "c.lst", "a|x|a.wav")
    with (tmp_path / name).open("ab") as file:
        file.truncate(size_mib * 2**20)
    with pytest.raises(CampaignError, match=f"over the limit of {limit}"):
        read_corpus(corpus)


def test_a_reference_counts_by_its_content_alone(tmp_path):
    for name in ("a/wavs/one.wav", "b/other.WAV"):
        saved(tmp_path, name, WAV)
    listed = saved(tmp_path, "a/meta.lst", "u1|Hello.|wavs\\one.wav|Say this.|wavs/absent.wav")
    sheet = saved(tmp_path, "b/c.csv", "id,text,request.ref_audio,request.ref_text\nu1,Say this.,other.WAV,Hello.")
    stored = parse_corpus(enumerate((FIXTURES / "corpus-with-files.jsonl").read_text().splitlines()), "stored")

    assert read_corpus(listed) == read_corpus(sheet) == stored
    assert corpus_sha256(stored) == "9d7d48021cc9bc33a9670356cf38785b82730e62305a828e38c6a147b6f8d543"
    assert load_corpus(sheet).files == {hashlib.sha256(WAV).hexdigest(): tmp_path / "b" / "other.WAV"}
    saved(tmp_path, "b/other.WAV", WAV + b"!")
    assert corpus_sha256(read_corpus(sheet)) != corpus_sha256(stored)


def cloning_arm(sim, **request):
    saved(sim.folder, "private clips/anna.wav", WAV)
    own = {"ref_audio": "private clips/anna.wav", "voice": {"literal": "{port}.wav"}, "style": {"pitch": 2.0}}
    saved(sim.folder, "c.json", json.dumps([{"id": "a", "text": "One.", "request": own}, {"id": "b", "text": "Two."}]))
    return sim.arm(corpus="c.json", request={"body": {"voice": "usual", "style": {"pitch": 1, "pace": 1}}} | request)


def test_a_run_sends_each_case_its_own_fields_and_verifies_without_the_files(sim):
    result = sim.cli("run", cloning_arm(sim, send_files_as="data-uri", case_fields={"ref_audio": "prompt"}), "--json")
    (sim.folder / "private clips" / "anna.wav").unlink()
    uri = "data:audio/wav;base64," + base64.b64encode(WAV).decode()

    assert [request["body"] for request in sim.requests[1:]] == [
        {"input": "One.", "voice": "{port}.wav", "style": {"pitch": 2, "pace": 1}, "prompt": uri},
        {"input": "Two.", "voice": "usual", "style": {"pitch": 1, "pace": 1}},
    ]
    assert (result.code, sim.cli("verify", "latest").code) == (0, 0)
    assert not [path for path in sim.latest.glob("*.json*") if "anna" in path.read_text()]


@pytest.mark.parametrize("protocol", ["openai", "json", "openai-ws", "codec-ws"])
def test_a_case_keeps_its_fields_in_the_probe_and_under_load(sim, protocol):
    request = {"protocol": protocol, "send_files_as": "base64"} | (
        {"path": "/say", "text_field": "input"} if protocol == "json" else {}
    )
    sim.script("every", step("sleep", seconds=0.1))
    flags = ["--set", "load={concurrency = [2], duration_s = 1, warmup_s = 0}"]
    if is_http := not protocol.endswith("ws"):
        flags += ["--set", "compatibility={streaming_probe = true, probe_body = {probed = true}}"]
    result = sim.cli("run", cloning_arm(sim, **request), "--json", *flags)
    bodies = [request["body"] for request in sim.requests]

    assert (result.code, len(bodies) > 4) == (0, True), result
    assert [body["input"] for body in bodies if body.get("probed")] == ["One."] * is_http
    assert {(body["input"].split()[-1], body["voice"], body.get("ref_audio")) for body in bodies} == {
        ("One.", "{port}.wav", base64.b64encode(WAV).decode()),
        ("Two.", "usual", None),
    }


def test_a_queued_run_sends_its_references_and_publishes_none(sim):
    daemon, arm = start_daemon(sim), cloning_arm(sim)
    assert sim.cli("submit", arm).code == 0
    daemon.drained(1)
    assert sim.requests[1]["body"]["ref_audio"] == str(sim.folder / "private clips" / "anna.wav")

    assert sim.cli("collect", "latest", "--public", "--output", "public.zip").code == 0
    with zipfile.ZipFile(sim.folder / "public.zip") as archive:
        published = b"".join(map(archive.read, archive.namelist()))
    assert hashlib.sha256(WAV).hexdigest().encode() in published
    assert [part for part in (b"anna", WAV[12:], base64.b64encode(WAV)) if part in published] == []
    assert sim.cli("verify", "public.zip", "--allow-withheld").code == 0


def test_a_reference_that_changes_during_a_run_is_not_sent(sim):
    clips = [saved(sim.folder, f"{name}.wav", WAV + name.encode()) for name in "ab"]
    saved(sim.folder, "meta.lst", "a|One.|a.wav\nb|Two.|b.wav")
    sim.script("cold", step("mark", name="cold"), step("wait_for", name="changed"))
    process = sim.start("run", sim.arm(corpus="meta.lst", request={"send_files_as": "base64"}), "--json")
    sim.reached("cold")
    clips[1].write_bytes(WAV)
    (sim.stage / "changed").touch()
    result = sim.finish(process)

    assert (result.code, [request["body"]["input"] for request in sim.requests]) == (5, ["One.", "One."])
    assert "has changed" in result.stderr
    assert "b.wav" not in result.stdout
    assert (sim.survivors(), sim.cli("verify", "latest").code) == ([], 0)


def test_how_a_file_is_sent_is_part_of_the_arm_and_not_of_the_corpus(sim):
    clip, frozen = sim.folder / "private clips" / "anna.wav", []
    for sending, expected in {
        "path": str(clip),
        "file-uri": clip.as_uri(),
        "base64": base64.b64encode(WAV).decode(),
    }.items():
        resolved = resolve_arm(str(cloning_arm(sim, send_files_as=sending)), {})
        assert resolved.bodies(1).for_case(resolved.cases[0])["ref_audio"] == expected
        frozen.append(resolved.frozen())
    assert len({arm.resolved_tts_configuration_sha256 for arm in frozen}) == 3
    assert len({arm.corpus_sha256 for arm in frozen}) == 1


def test_a_field_that_is_left_out_needs_no_file(sim):
    saved(sim.folder, "meta.lst", "u1|Hello.|absent.wav|Say this.")
    arm = sim.arm(corpus="meta.lst", request={"case_fields": {"ref_audio": "", "ref_text": ""}})
    assert [case.content() for case in resolve_arm(str(arm), {}).cases] == [{"id": "u1", "text": "Say this."}]


def test_a_queued_job_notices_a_changed_reference(sim):
    stored = request_for(
        resolve_arm(str(cloning_arm(sim)), {}).prepared(), runs_dir=sim.runs, key=None
    ).model_dump_json()
    request = RunRequest.from_json(stored)
    request.require_storable()
    request.resolved().prepared()
    saved(sim.folder, "private clips/anna.wav", WAV + b"!")
    with pytest.raises(CampaignError, match=r"anna\.wav, which a case or the arm names, has changed"):
        request.resolved().prepared()


def test_a_number_in_full_width_digits_is_a_number(tmp_path):
    (case,) = read_corpus(saved(tmp_path, "c.csv", "text,request.speed\n\uff11,\uff11\uff0e\uff15"))
    assert (case.text, case.request) == ("\uff11", {"speed": 1.5})


def test_a_column_that_is_not_sent_is_pointed_out(sim):
    saved(sim.folder, "c.csv", "id,text,voice,catgory\na,The caf\u00e9.,anna,x")
    slip, unsent = config_warnings(resolve_arm(str(sim.arm(corpus="c.csv")), {}))
    assert ("did you mean 'category'?" in slip, "head its column request.voice" in unsent) == (True, True)


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("id,text,category\na,Hello, world.", "seems to run on"),
        ("id,text,category\na,It costs 1,250", "seems to run on"),
        ('id\ttext\na\t"One\nb\ttwo"', "may have joined two rows"),
        ("id,text\na,The caf\u00c3\u00a9", "looks garbled"),
        ("id,text\na,\x1b[32mHello", "a control character"),
    ],
)
def test_a_text_that_was_probably_misread_is_pointed_out(sim, content, warning):
    saved(sim.folder, "c.csv", content)
    (found,) = config_warnings(resolve_arm(str(sim.arm(corpus="c.csv")), {}))
    assert ("the text of 'a'" in found, warning in found) == (True, True)


def test_an_endless_key_is_refused_before_it_is_parsed(tmp_path):
    with pytest.raises(CampaignError, match="line 2: the key is nested too deeply"):
        read_arm(saved(tmp_path, "arm.toml", "\na" + ".a" * 5000 + " = 1"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_trace_may_be_an_array_or_indented(tmp_path, encoding):
    original = FIXTURES / "format-1" / "incomplete-resource" / "resource-trace.jsonl"
    rows = [json.loads(line) for line in original.read_text().splitlines()]
    indented = "\r\n".join(json.dumps(row, indent=2) for row in rows)
    for text in (json.dumps(rows), json.dumps(rows, indent=2), json.dumps({"rows": rows}), indented):
        path = saved(tmp_path, "trace.json", text, encoding)
        assert list(read_trace(path, pytest.fail)) == list(read_trace(original, pytest.fail))


def test_a_figure_with_a_unit_is_named(tmp_path):
    with pytest.raises(CampaignError, match="line 1: free_percentage: should be a number, with no unit"):
        list(read_trace(saved(tmp_path, "t.jsonl", '{"free_percentage": "14%"}\n'), pytest.fail))


def test_a_signer_that_was_pasted_with_curly_quotes_is_the_same_signer(tmp_path):
    line = (FIXTURES / "format-1" / "signers").read_text().replace('"', "\u201c", 1).replace('"', "\u201d")
    assert list(allowed_signers(saved(tmp_path, "signers", line), datetime.now(UTC)).values()) == [line.split()[0]]


def test_a_zip_that_declares_too_much_is_refused_unread(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "run.zip", "w") as archive:
        archive.writestr("assessment.json", "{}")
        archive.filelist[0].file_size = 2**31
    with pytest.raises(CampaignError, match="unpacks to over 250,000 files or 1024 MiB"), open_bundle(path):
        pass
