"""Finding and masking the secrets in a text that nobody declared: by their names, places or shapes. Pure."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from campaign.support.secret_names import (
    IDENTIFIER_WORDS,
    is_secret_name,
    name_of_short_option,
    names_a_secret,
    strength_of,
    words_of,
)
from campaign.support.secret_values import MASK, could_be_secret, is_password_in_disguise, is_secret_value, looks_random

Span = tuple[int, int]
_MOST_PASSES = 4
_SCHEME = re.compile(r"(?i:bearer|basic|token|api-?key)\s+(?=\S)")
_BLOB = re.compile(r"data:[\w/+.-]+;base64,\S*|[A-Za-z0-9+/]{1000,}=*")

_TOKEN = re.compile(
    r"""(?<![A-Za-z0-9])(?:
        sk-(?!SK-)(?=[\w-]{0,80}[0-9A-Z])[\w-]{16,} | sk-(?:proj|ant|live|test|or)-[\w-]{8,} | sk-[a-z]{20,}
      | [sr]k_(?:live|test|car)_\w{10,} | (?:sk|hf|gsk|r8|npm|gh[pousr])_[A-Za-z0-9]{20,}
      | (?:github_pat_|glpat-|nvapi-|pypi-Ag|dckr_pat_|xox[abeprs]-|ya29\.)[\w-]{16,} | xai-[A-Za-z0-9]{20,}
      | (?:AKIA|ASIA)[A-Z0-9]{16}(?![A-Za-z0-9]) | AIza[\w-]{30,} | eyJ[\w-]{8,2000}\.[\w-]{8,}\.[\w-]*
      | -----BEGIN[A-Z ]{0,30}PRIVATE\ KEY-----[\s\S]*?(?:-----END[A-Z ]{0,30}-----|\Z)
    )""",
    re.VERBOSE | re.ASCII,
)
_IN_ITS_PLACE = [
    re.compile(pattern)
    for pattern in (
        # scheme://user:password@host, where the user may be a mail address
        r"""://[^\s/:@"']{0,200}:(?!\d+[/?,])((?:(?!://)[^\s"']){1,500})@[\w\[{$<]""",
        r"""://[\w.+-]{1,200}@[\w.-]{1,200}:([^\s/"']{1,500})@[\w\[{$<]""",
        r"""://([^\s/:@"']{16,500})@""",  # scheme://token@host
        # user:password@host
        r"""(?<![^\s="'])(?!mailto:|sip:|npm:|pkg:)[\w.-]{1,200}:([^\s/"']{1,500})@(?!sha\d+:)[\w\[{$<]""",
        r"""(?<!\S)(?:-u|--(?:proxy-)?user)[ =]["']?[^\s:"']{1,200}:(?!\d+\b|\$)([^\s"']+)""",  # curl's
        r"""(?i:\bbearer)\s+(?![a-z]{1,15}\b(?!-))([\w.~+/={}$-]{6,})""",
        r"""(?i:\bcookie):\s*([^"'\n]+=[^"'\n]+)""",
    )
]
_SHORT_OPTION = re.compile(
    r"""(?<!\S)(?P<option>-[apPw])(?P<between>[ =]?)(?P<quote>["']?)"""
    r"""(?P<value>(?<=["'])[^"']{1,500}|[^\s"';]{1,500})"""
)
_NAME = re.compile(r"(?<![\w.-])-{0,2}[A-Za-z_][\w.-]{0,80}")
_ITS_VALUE = re.compile(
    r"""(?P<quoted>\\?["']\]?)?
        (?P<between>[ ]?=[ ]?|:[ ]{0,4}|[ \t]{1,8}(?:is[ ])?|(?<=["']),[ ]?)
        (?:\\?"(?P<double>[^"]{0,4000}?)\\?"|'(?P<single>[^']{0,4000})'
          |(?:(?i:bearer|basic|token)[ ])?(?P<bare>[^\s"']{1,4000}))""",
    re.VERBOSE,
)
_URL_PATH = re.compile(r"""://[^\s/"']{1,500}(/[^\s"'?#]*)""")
_WORD = re.compile(r"""[^\s"'`,;()\[\]?&|<>]+""")


class _Candidate(NamedTuple):
    """A value that stands where a secret would."""

    span: Span
    name: str = ""  # what it stands under, if anything
    is_quoted: bool = False  # in a way that no shell or interpreter expands


def secret_spans(
    text: str, name: str = "", *, random_words: bool = False, is_route: bool = False, is_literal: bool = False
) -> list[Span]:
    """Where `text` holds secrets. Spans may overlap.

    `name` is the key or the flag that it stands under. With `random_words`, a word that looks random is taken for a
    secret too, which suits a setting and not prose. A route is a path on a server, as opposed to one on a disk.
    A literal text reaches the server as it is, while in a script or a log `$NAME` and `a.b(c)` stand for other values.
    """
    spans = set()
    if not _BLOB.fullmatch(text):
        for found in _candidates(text, name, random_words=random_words, is_route=is_route):
            if is_secret_value(text[slice(*found.span)], found.name, is_literal=is_literal or found.is_quoted):
                spans.add(found.span)
    is_phrase = re.fullmatch(r"[A-Za-z#]+( [A-Za-z]+)+", text) and not _SCHEME.match(text)
    if names_a_secret(name, text) and not (is_phrase and name.lower() in ("key", "token")):  # `key = "C minor"`
        start, end = _without_scheme(text, (0, len(text)))
        if could_be_secret(text[start:]) or is_password_in_disguise(text[start:], name):
            spans.add((start, end))
    return sorted(spans)


def _candidates(text: str, name: str, *, random_words: bool, is_route: bool) -> Iterator[_Candidate]:
    """Each part of the text that its name, place or shape marks out."""
    yield from _named_values(text)
    yield from _of_one_argument(text, name)
    yield from _after_short_options(text, is_prose=not name)
    for pattern in _IN_ITS_PLACE:
        yield from (_Candidate(found.span(1), "login") for found in pattern.finditer(text))
    spans = [found.span() for found in _TOKEN.finditer(text)]
    paths = [found.span(1) for found in _URL_PATH.finditer(text)]
    if is_route:
        paths.append((0, len(text.partition("?")[0])))
    spans += (span for path in paths for span in _in_path(text, path))
    if random_words:
        spans += _random_words(text, "" if is_route else name)
    yield from map(_Candidate, spans)


def with_secrets_masked(text: str, find: Callable[[str], Iterable[Span]]) -> str:
    """Masks what `find` finds, until it finds no more, so that a masked text is never taken to hold a secret."""
    for _ in range(_MOST_PASSES):
        if not (spans := list(find(text))):
            break
        text = _with_spans_masked(text, spans)
    return text


def _with_spans_masked(text: str, spans: Iterable[Span]) -> str:
    pieces: list[str] = []
    at = 0
    for start, end in sorted(spans):
        if start > at or not pieces:
            pieces += [text[at:start], MASK]
        at = max(at, end)
    return "".join(pieces) + text[at:]


def masked_text(text: str) -> str:
    """Prose, such as an error message, with each secret that can be recognised in it as [secret]."""
    return with_secrets_masked(text, secret_spans)


def _without_scheme(text: str, span: Span) -> Span:
    """The span without a leading word like "Bearer"."""
    scheme = _SCHEME.match(text, *span)
    return scheme.end() if scheme else span[0], span[1]


def _named_values(text: str) -> Iterator[_Candidate]:
    """The values in `KEY=value`, `?token=value`, `--api-key value`, `X-Api-Key: value` and `"password": "value"`."""
    found_until = 0
    for label in _NAME.finditer(text):
        name, strength = label[0], strength_of(label[0])
        if not strength or label.end() < found_until or not (pair := _ITS_VALUE.match(text, label.end())):
            continue
        if (between := pair["between"].strip()) == "," and not name.startswith("-"):
            continue
        start, end = _without_scheme(text, pair.span(str(pair.lastgroup)))
        if pair["bare"]:
            end = start + len(_bare_value(text[start:end], before=text[label.start() - 1 : label.start()]))
        value = text[start:end]
        is_assigned = between == "=" or name.startswith("-") or (between == ":" and bool(pair["quoted"]))
        is_header = between == ":" and strength == "strong" and (start > pair.end("between") or "-" in name)
        is_unlike_prose = strength == "strong" and len(value) >= 6 and bool(re.search(r"[A-Za-z]\d|\d[A-Za-z]", value))
        if (is_assigned or is_header or is_unlike_prose or looks_random(value)) and names_a_secret(name, value):
            found_until = end if could_be_secret(value) else found_until
            yield _Candidate((start, end), name, is_quoted=_is_never_expanded(pair, value))


def _is_never_expanded(pair: re.Match[str], value: str) -> bool:
    """Whether its quotes make a value literal. Double ones do not keep a shell from `$NAME`, except in JSON."""
    return bool(pair["single"] or (pair["double"] and (pair["quoted"] or not value.startswith("$"))))


def _after_short_options(text: str, *, is_prose: bool) -> Iterator[_Candidate]:
    """The values in `-p hunter22`, `-phunter22` and `redis-cli -a hunter22`."""
    for found in _SHORT_OPTION.finditer(text):
        value, end_of_option = found["value"], found.end("option")
        name = name_of_short_option(text[max(0, end_of_option - 200) : end_of_option], value) or found["option"]
        is_attached = not (found["between"] or found["quote"])
        is_a_word = re.fullmatch(r"[A-Za-z_-]+(=.*|\W*)", value)  # as in `-preset`, or "the -p option"
        if is_a_word and (is_attached or is_prose):
            continue
        if is_attached and len(value) < 6:
            continue
        if names_a_secret(name, value):
            yield _Candidate(found.span("value"), name, is_quoted=found["quote"] == "'")


def _bare_value(word: str, *, before: str) -> str:
    """A word without what follows the value in it: the rest of a query or a connection string, or punctuation."""
    if before in ("?", "&", ";"):
        return re.split("[&#]" if before != ";" else ";", word)[0].rstrip(",:\\" if "(" in word else ",:)\\")
    word = word.rstrip(";,.\\" if "(" in word else ";,.)\\")
    return word if "{" in word else word.rstrip("}")


def _of_one_argument(text: str, flag: str) -> Iterator[_Candidate]:
    """The value that ends an argument like `--password=two words`. No shell splits it, so it may hold anything."""
    name, equals, value = text.partition("=")
    is_one_pair = (name.startswith("--") and " -" not in value) or flag in ("-e", "--env")
    if equals and is_one_pair and re.fullmatch(r"[\w.-]+", name) and names_a_secret(name, value):
        yield _Candidate(_without_scheme(text, (len(name) + 1, len(text))), name)
    if flag in ("-u", "--user", "--proxy-user") and (login := re.fullmatch(r"[^\s:]+:(?!\d+$)(.+)", text)):
        yield _Candidate(login.span(1), "login")


def _in_path(text: str, path: Span) -> Iterator[Span]:
    """The secrets in a URL's path: as in `/token/abc123`, or a random step that names no voice or model."""
    before = ""
    for step in re.compile(r"[^/]+").finditer(text, *path):
        is_named = is_secret_name(before) and len(step[0]) >= 6 and re.search(r"\d", step[0])
        if is_named or (looks_random(step[0]) and not IDENTIFIER_WORDS.intersection(words_of(before))):
            yield step.span()
        before = step[0]


def _random_words(text: str, name: str) -> Iterator[Span]:
    """The random-looking words that stand under no name which explains them, as `revision` or `voice` would."""
    for word in _WORD.finditer(text):
        label = re.match(r"-{0,2}[A-Za-z_][\w.-]*[=:](?![=/]|$)", word[0])
        name, start = (label[0], word.start() + label.end()) if label else (name, word.start())
        value = text[start : word.end()].rstrip(".:")
        is_commit = not (label or name.startswith("-") or start == 0) and re.fullmatch(r"[0-9a-f]{7,64}", value)
        is_explained = IDENTIFIER_WORDS.intersection(words_of(name)[-2:]) or is_commit
        says_so = value == text and re.search(r"(?i)(?<=[-_])(secret|password)|(secret|password)(?=[-_\d])", value)
        if not is_explained and (looks_random(value) or (says_so and re.fullmatch(r"\w[\w-]*", value))):
            yield start, start + len(value)
        name = word[0] if re.fullmatch(r"[\w-]+:?|:", word[0]) and not label else ""
