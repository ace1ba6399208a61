"""Recognising a secret that nobody declared: by the name that it stands under, by its place, or by its shape. Pure."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

Span = tuple[int, int]

MASK = "[secret]"
_GUESSABLE_BITS = 48  # about a day's search on one graphics card
_MOST_PASSES = 4


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Names. A strong word counts anywhere in one, and a weak word only at its end: `api_key_2`, but not `token_rate`.
_STRONG = re.compile(
    r"secret|passw(or)?d|passphrase|passcode|credential|authorization|cookie"
    r"|(api|access|auth|private|licen[cs]e|subscription|master|bearer|refresh|session|hf|hub)(key|token)(?!i[sz])"
)
_WEAK = _set("key keys token pass pwd pw pin auth creds bearer jwt pat sig signature")
_ABOUT_A_SECRET = _set(
    "file files path dir folder env var url uri endpoint name names type kind mode method scheme header field prefix "
    "length size count ttl timeout expiry enabled required provider backend store helper command user username"
)
_OF_ANOTHER_KIND = {  # `eos_token`, `cache_key`, `low_pass`
    "token": _set(
        "bos eos pad unk sep cls mask stop start end special silence speaker style emotion lang language audio "
        "speech text prompt max min per first last next bpe"
    ),
    "key": _set("cache sort public input output field text prompt speaker style emotion lang language music pitch"),
    "pass": _set("low high band single two first second multi"),
    "signature": _set("time key model"),
}
_PASSWORD_WORD = re.compile(r"p|\w*(passw(or)?d|passphrase|passcode)|pass|pwd|pw|pin")
_KEY_WORDS = _set("key apikey token pat jwt")
_MAY_NAME_A_FILE = _set("key keys credential credentials creds cookie cookies secrets auth")
_SWITCHES = _set("no use enable disable require skip allow with without")
_IDENTIFIERS = _set(  # a value under one of these may well look random
    "revision rev commit ref sha sha1 sha256 md5 hash checksum digest version tag image model models voice voices "
    "speaker speakers speech id uuid device devices gpu gpus seed name run host file path dir snapshots resolve blob "
    "audio embedding text prompt phonemes checkpoint ckpt lora adapter alias preset profile vocoder ifname"
)

# Values.
_NO_SECRET = _set(
    "true false yes no on off none null nil empty dummy unused unset auto disabled enabled required optional missing "
    "invalid basic bearer token not-needed not_needed not-required no-key sk-no-key-required "
    "ollama lm-studio sk-local sk-dummy sk-test test test-key fake fake-key dummy-key placeholder anything "
    "nobody nogroup"
)
_REFERENCE = re.compile(
    r"\[secret\]|\{(?:port|python|arm_dir|(?:assets|vars)\.[\w-]+)\}|\$\{\w+\}|(?<![\w$])\$[A-Z_][A-Z0-9_]*\b"
)
_NO_VALUE = re.compile(r"<.*>$|\[[A-Z]+\]$|\*+$|-?[\d.]{1,3}$|--[a-z-]+(=|$)|\[(s|se|sec|secr|secre|secret)?\.*$")
_SUBSTITUTION = re.compile(r"\$\(|`")
_CODE = re.compile(r"\$[a-z_]+$|[a-z]+[._][a-z_.]+[(\[]")  # in a script, it stands for a value
_BARE_FILE = re.compile(r"[\w.-]+\.(?:pem|key|json|txt|crt)")
_FILE = re.compile(r"(?:~|\.\.?|\{[\w.-]+\}|\$\{?\w+\}?)/|(?:/[a-z0-9_.-]+){2,}$|[\w./-]+\.(?:pem|key|json|txt|crt)$")
_SCHEME = re.compile(r"(?i:bearer|basic|token|api-?key)\s+(?=\S)")
_BLOB = re.compile(r"data:[\w/+.-]+;base64,\S*|[A-Za-z0-9+/]{1000,}=*")
_WORD_AND_NUMBER = re.compile(r"[A-Za-z][a-z@$0134]{2,11}([A-Z][a-z]{2,11})?[\W_]?\d{0,6}[\W_]{0,2}")  # Summer2024!
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")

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
# `-p` is a password unless its value, or the program that it belongs to, says otherwise.
_PORT = r"(\d{1,5}(-\d{1,5})?|\{[\w.-]+\}|\$\{\w+(:-\d+)?\}|\$\w*PORT)"
_NO_PASSWORD_AFTER_P = re.compile(
    rf"""((\[[\da-f:]+\]|\d+(\.\d+){{3}}|localhost)?::?)? {_PORT}(:{_PORT}){{0,2}} (/(tcp|udp|sctp))?
      | (c?python|pypy)?@?(\d(\.\d+){{0,2}}t?)?  # an interpreter, for uv
      | [A-Z][A-Za-z]+=.* | no:\w+  # a property for systemd-run, a plugin for pytest
      | -.* | [a-z_.-]*/[\w./-]*  # the next option, or a path
      | (PORT|PATH|PASSWORD|PASS|PID|PROMPT|PREFIX|PROFILE|PROJECT)\W*  # in a usage message
    """,
    re.VERBOSE,
)
_OPTIONS = r"(?: -\S+(?: [^\s-]\S*)?){0,6}"
_P_FOR_A_NAME = re.compile(rf"\b(?:mkdir|compose|srun|sbatch|pytest|(?:conda|mamba|micromamba) run){_OPTIONS} -p$")
_OTHER_PASSWORD_OPTION = re.compile(
    rf"\b(?:(?:redis|valkey)-cli{_OPTIONS} -a|mosquitto_[ps]ub{_OPTIONS} -P|sqlcmd{_OPTIONS} -P|ldap\w+{_OPTIONS} -w)$"
)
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
            if _is_secret(text[slice(*found.span)], found.name, is_literal=is_literal or found.is_quoted):
                spans.add(found.span)
    is_phrase = re.fullmatch(r"[A-Za-z#]+( [A-Za-z]+)+", text) and not _SCHEME.match(text)
    if _names_a_secret(name, text) and not (is_phrase and name.lower() in ("key", "token")):  # `key = "C minor"`
        start, end = _without_scheme(text, (0, len(text)))
        if could_be_secret(text[start:]) or _is_in_disguise(text[start:], name):
            spans.add((start, end))
    return sorted(spans)


def _candidates(text: str, name: str, *, random_words: bool, is_route: bool) -> Iterator[_Candidate]:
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


def _is_secret(value: str, name: str, *, is_literal: bool) -> bool:
    if _SUBSTITUTION.match(value) or (not is_literal and _CODE.match(value)):
        return False
    return could_be_secret(value) or (_is_in_disguise(value, name) and (is_literal or "$" not in value))


def _is_in_disguise(value: str, name: str) -> bool:
    """Whether a value that looks like a variable or a file's name is more likely a password, under this name.

    `--token $HF_TOKEN` and `--ssl-key server.key` are what they look like. `--password $UPER` and `x.key` are not.
    """
    words = set(_words_of(name))
    is_password = any(map(_PASSWORD_WORD.fullmatch, words))
    if name and _BARE_FILE.fullmatch(value):
        return is_password or not words & _MAY_NAME_A_FILE or bool(words & {"api", "apikey"})
    if not re.match(r"\$[A-Z_]\S{2,}$", value) or "/" in value:
        return False
    last = value[1:].rpartition("_")[2].lower()
    names_its_kind = last in words or _PASSWORD_WORD.fullmatch(last) or (last in _KEY_WORDS and not is_password)
    return not (names_its_kind and re.fullmatch(r"\$[A-Z0-9_]+", value))


def name_of_short_option(command: str, value: str) -> str | None:
    """The name under which to judge `value`, after a command that ends in an option like `-p`.

    None if the command says no more about the option than its letter does.
    """
    if _OTHER_PASSWORD_OPTION.search(command):
        return "--password"
    is_a_plain_name = re.fullmatch(r"[a-z][a-z_-]*\d?", value)
    return "--name" if is_a_plain_name and _P_FOR_A_NAME.search(command) else None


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


def is_secret_name(name: str) -> bool:
    return _strength(name) is not None


def could_be_secret(value: str) -> bool:
    """Whether it could be one: not a switch, a small number, a file's name, or a reference to a value elsewhere."""
    value = value.strip()
    literal = _REFERENCE.sub("", value)
    if literal != value:
        literal = re.sub(r"\W", "", literal)  # the marks between references
    if len(literal) < 3 or value.lower() in _NO_SECRET:
        return False
    return not (_NO_VALUE.match(value) or _FILE.match(value) or value.startswith(MASK[:-1]))


def is_guessable(secret: str) -> bool:
    """Whether a dictionary, or trying every text of this length and these kinds of character, would soon find it."""
    alphabets = {"[a-z]": 26, "[A-Z]": 26, "[0-9]": 10, "[^A-Za-z0-9]": 33}
    size = sum(count for pattern, count in alphabets.items() if re.search(pattern, secret))
    return len(secret) * math.log2(size or 1) < _GUESSABLE_BITS or bool(_WORD_AND_NUMBER.fullmatch(secret))


def _names_a_secret(name: str, value: str) -> bool:
    """Whether this name makes this value a secret.

    A weak name leaves it to the value: `max_new_token = 2048`, `--cpu-pin 0-3` and `voice_key = "amy"` are none.
    """
    if name == "-p":
        return not _NO_PASSWORD_AFTER_P.fullmatch(value)
    if _strength(name) != "weak":
        return is_secret_name(name)
    *before, last = _words_of(name)
    is_range = re.fullmatch(r"-?\d{1,3}([.,-]\d{1,3})+", value)
    is_count = before and last in ("token", "key") and re.fullmatch(r"-?\d{1,6}", value)
    is_label = last == "key" and _IDENTIFIERS.intersection(before[-1:]) and re.fullmatch(r"[a-z][\w.-]{0,11}", value)
    is_folder = last == "pwd" and value.startswith("/") and not before
    is_stage = last == "pass" and value in ("first", "second", "last", "final", "single")
    return not (is_range or is_count or is_label or is_folder or is_stage)


def _words_of(name: str) -> list[str]:
    return [piece.lower() for piece in _PIECE.findall(name) if not piece.isdigit()]


@lru_cache(maxsize=4096)
def _strength(name: str) -> str | None:
    """Whether a name is "strong" or "weak" evidence of a secret, or none."""
    words = _words_of(name)
    if not words or words[-1] in _ABOUT_A_SECRET or (words[0] in _SWITCHES and name.startswith("-")):
        return None
    if _STRONG.search("".join(words)):
        return "strong"
    is_weak = words[-1] in _WEAK or words[-1].endswith("token") or (name.isupper() and name.endswith("KEY"))
    other_kinds = _OF_ANOTHER_KIND.get(words[-1], frozenset())
    return "weak" if is_weak and not other_kinds.intersection(words[-2:-1]) else None


def _without_scheme(text: str, span: Span) -> Span:
    scheme = _SCHEME.match(text, *span)
    return scheme.end() if scheme else span[0], span[1]


def _named_values(text: str) -> Iterator[_Candidate]:
    """The values in `KEY=value`, `?token=value`, `--api-key value`, `X-Api-Key: value` and `"password": "value"`."""
    found_until = 0
    for label in _NAME.finditer(text):
        name, strength = label[0], _strength(label[0])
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
        if (is_assigned or is_header or is_unlike_prose or _looks_random(value)) and _names_a_secret(name, value):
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
        if (is_a_word and (is_attached or is_prose)) or (is_attached and len(value) < 6):
            continue
        if _names_a_secret(name, value):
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
    if equals and is_one_pair and re.fullmatch(r"[\w.-]+", name) and _names_a_secret(name, value):
        yield _Candidate(_without_scheme(text, (len(name) + 1, len(text))), name)
    if flag in ("-u", "--user", "--proxy-user") and (login := re.fullmatch(r"[^\s:]+:(?!\d+$)(.+)", text)):
        yield _Candidate(login.span(1), "login")


def _in_path(text: str, path: Span) -> Iterator[Span]:
    """The secrets in a URL's path: as in `/token/abc123`, or a random step that names no voice or model."""
    before = ""
    for step in re.compile(r"[^/]+").finditer(text, *path):
        is_named = is_secret_name(before) and len(step[0]) >= 6 and re.search(r"\d", step[0])
        if is_named or (_looks_random(step[0]) and not _IDENTIFIERS.intersection(_words_of(before))):
            yield step.span()
        before = step[0]


def _random_words(text: str, name: str) -> Iterator[Span]:
    """The random-looking words that stand under no name which explains them, as `revision` or `voice` would."""
    for word in _WORD.finditer(text):
        label = re.match(r"-{0,2}[A-Za-z_][\w.-]*[=:](?![=/]|$)", word[0])
        name, start = (label[0], word.start() + label.end()) if label else (name, word.start())
        value = text[start : word.end()].rstrip(".:")
        is_commit = not (label or name.startswith("-") or start == 0) and re.fullmatch(r"[0-9a-f]{7,64}", value)
        is_explained = _IDENTIFIERS.intersection(_words_of(name)[-2:]) or is_commit
        says_so = value == text and re.search(r"(?i)(?<=[-_])(secret|password)|(secret|password)(?=[-_\d])", value)
        if not is_explained and (_looks_random(value) or (says_so and re.fullmatch(r"\w[\w-]*", value))):
            yield start, start + len(value)
        name = word[0] if re.fullmatch(r"[\w-]+:?|:", word[0]) and not label else ""


def _looks_random(word: str) -> bool:
    """Whether it is like `9f8a7c6b5d4e` or `Zx81kQp0Lm3v`, as opposed to `Wav2Vec2ForCTC`, a model's name or a path."""
    if len(word) < 10 or not re.fullmatch(r"[\w+!#%*^][\w+/=.:!#$%*^~-]*", word, re.ASCII):
        return False
    if re.search(r"\.[a-z][a-z0-9]{1,4}$|\.safetensors$|:/", word):
        return False
    if "/" in word:  # base64, or a relative path
        return len(word) >= 24 and not re.search(r"[._-]|/[0-9a-f]{7,}(/|$)", word) and _is_jumble(word)
    is_uuid = re.search(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", word)
    return bool(is_uuid) or any(map(_is_jumble, re.findall(r"[A-Za-z0-9]{8,}", word)))


def _is_jumble(letters: str) -> bool:
    if re.fullmatch(r"(?i)(?=.*[a-f])(?=.*\d)[0-9a-f]{10,}", letters):
        return True
    pieces = _PIECE.findall(letters)
    words = [p for p in pieces if len(p) >= 3 and re.search("(?i)[aeiouy]", p) and not re.search("(?i)[^aeiouy]{5}", p)]
    is_wordy = sum(map(len, words)) >= 0.6 * len(letters) and len(pieces) < 10
    return not is_wordy and (len(pieces) >= 5 or (len(letters) >= 16 and not letters.isdigit()))
