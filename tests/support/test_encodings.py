"""Bytes become text as a mark or the arm says. Anything else is refused, and nothing is guessed."""

import pytest

from campaign import CampaignError
from campaign.arms.arm_file import read_toml
from campaign.arms.resolve import resolve_arm
from campaign.evidence.trace_file import read_trace
from campaign.support.files import numbered_lines

POLISH = "Prosz\u0119 zap\u0142aci\u0107"
SAVED = [  # a text, how it was saved, and a name for that
    (POLISH, "cp1250", "cp1250"),
    (POLISH, "iso8859_2", "Latin2"),
    ("Te\u015fekk\u00fcr", "cp1254", "windows-1254"),
    ("It\u2019s", "mac_roman", "mac_roman"),
    ("It\u2019s", "mac_roman", "macintosh"),
    ("It\u2019s 5 \u20ac", "cp1252", "latin-1"),
    ("caf\u00e9", "cp850", "CP850"),
    ("\u2460\u3053\u3093\u306b\u3061\u306f", "cp932", "shift_jis"),
    ("Hello", "utf-16-le", "utf-16le"),
    ("Hello", "utf-16-be", "UTF-16-BE"),
]


def resolved(folder, text, saved_as, *lines, overrides=None):
    (folder / "c.csv").write_bytes(f"id,text\r\na,Hi\r\nb,{text}\r\n".encode(saved_as))
    (folder / "arm.toml").write_text("\n".join(['corpus = "c.csv"', 'server.command = ["x"]', *lines]))
    return resolve_arm(str(folder / "arm.toml"), {}, overrides)


@pytest.mark.parametrize(("text", "saved_as", "name"), SAVED)
def test_another_encoding_is_refused_until_it_is_named_and_then_hashes_as_utf_8(tmp_path, text, saved_as, name):
    line = 1 if "16" in saved_as else 3
    with pytest.raises(CampaignError, match=rf"c\.csv, line {line}: .*save the file as UTF-8, or set corpus_encoding"):
        resolved(tmp_path, text, saved_as)
    named = resolved(tmp_path, text, saved_as, f'corpus_encoding = "{name}"')
    assert named.cases[1].text == text
    assert named.frozen() == resolved(tmp_path, text, "utf-8").frozen()


@pytest.mark.parametrize("saved_as", ["utf-8-sig", "utf-16"])
def test_a_mark_outranks_the_key(tmp_path, saved_as):
    assert resolved(tmp_path, POLISH, saved_as, 'corpus_encoding = "cp1252"').cases[1].text == POLISH


@pytest.mark.parametrize("name", ["cp1520", "ANSI", "base64", "rot13", "replacement", "undefined", "idna", ""])
def test_an_unknown_encoding_is_named(tmp_path, name):
    with pytest.raises(CampaignError, match=f"line 3: corpus_encoding: '{name}' is not a known encoding"):
        resolved(tmp_path, "Hello", "utf-8", f'corpus_encoding = "{name}"')


@pytest.mark.parametrize(
    ("saved_as", "name", "words"),
    [
        ("cp1250", "ascii", "line 3: this is not ASCII text"),
        ("cp1250", "utf8", "line 3: this is not UTF-8 text"),
        ("utf-16-be", "utf-16", "UTF-16 in the other byte order"),
        ("utf-16-le", "cp1250", "a NUL character"),
        ("utf-32", "utf-8", "a NUL character"),
        ("utf-8", "cp1250", "this is UTF-8 text, which cp1250 would garble; remove corpus_encoding"),
        ("utf-8", "mac_roman", "this is UTF-8 text, which mac_roman would garble"),
    ],
)
def test_a_file_that_is_not_in_the_named_encoding_is_refused(tmp_path, saved_as, name, words):
    with pytest.raises(CampaignError, match=words):
        resolved(tmp_path, POLISH, saved_as, f'corpus_encoding = "{name}"')


def test_the_key_stays_with_the_corpus_that_it_was_written_for(tmp_path):
    (other := tmp_path / "other.txt").write_text(POLISH, "utf-8")
    key = 'corpus_encoding = "cp1250"'
    assert resolved(tmp_path, POLISH, "cp1250", key, overrides={"corpus": str(other)}).cases[0].text == POLISH
    other.write_text(POLISH, "iso8859_2")
    both = {"corpus_encoding": "latin2", "corpus": str(other)}
    assert resolved(tmp_path, POLISH, "cp1250", key, overrides=both).cases[0].text == POLISH
    assert resolve_arm("piper-john", {}, {"corpus_encoding": "cp1250"}).cases == resolve_arm("piper-john", {}).cases


def test_the_key_holds_when_the_same_file_is_named_again(tmp_path):
    same = {"corpus": str(tmp_path / "c.csv")}
    assert resolved(tmp_path, POLISH, "cp1250", 'corpus_encoding = "cp1250"', overrides=same).cases[1].text == POLISH
    (child := tmp_path / "below" / "child.toml").parent.mkdir()
    child.write_text('extend = "../arm.toml"\ncorpus = "../c.csv"')
    assert resolve_arm(str(child), {}).cases[1].text == POLISH


def test_a_key_beside_a_shipped_corpus_is_for_the_file_that_replaces_it(tmp_path):
    (corpus := tmp_path / "c.txt").write_text(POLISH, "cp1250")
    (arm := tmp_path / "arm.toml").write_text('extend = "piper-john"\ncorpus_encoding = "cp1250"')
    assert resolve_arm(str(arm), {}, {"corpus": str(corpus)}).cases[0].text == POLISH


def test_plain_ascii_is_read_under_any_key_that_keeps_it(tmp_path):
    assert resolved(tmp_path, "Hello", "utf-8", 'corpus_encoding = "cp1250"').cases[1].text == "Hello"


@pytest.mark.parametrize(
    ("saved_as", "words"), [("cp1250", "line 2: this is not UTF-8"), ("utf-16-le", "line 1: .*NUL")]
)
@pytest.mark.parametrize("read", [read_toml, lambda path: list(read_trace(path, pytest.fail))], ids=["toml", "trace"])
def test_no_other_file_is_guessed_at(tmp_path, read, saved_as, words):
    (path := tmp_path / "file").write_bytes(f'{{"free_percentage": 40}}\n{POLISH}\n'.encode(saved_as))
    with pytest.raises(CampaignError, match=f"{words}.*save the file as UTF-8$"):
        read(path)


@pytest.mark.parametrize("saved_as", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_lines_are_numbered_with_any_line_end(tmp_path, saved_as, end):
    (path := tmp_path / "file").write_bytes(end.join(["a", "", "\u010a", POLISH]).encode(saved_as))
    assert list(numbered_lines(path)) == [(1, "a\n"), (2, "\n"), (3, "\u010a\n"), (4, POLISH)]
