"""Which keys, variables and options say that their value is a secret. Pure."""

import re
from functools import lru_cache


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# A strong word counts anywhere in one, and a weak word only at its end: `api_key_2`, but not `token_rate`.
_STRONG = re.compile(
    r"secret|passw(or)?d|passphrase|passcode|credential|authorization|cookie"
    r"|(api|access|auth|private|licen[cs]e|subscription|master|bearer|refresh|session|hf|hub)(key|token)(?!i[sz])"
)
_WEAK = word_set("key keys token pass pwd pw pin auth creds bearer jwt pat sig signature")
_ABOUT_A_SECRET = word_set(
    "file files path dir folder env var url uri endpoint name names type kind mode method scheme header field prefix "
    "length size count ttl timeout expiry enabled required provider backend store helper command user username"
)
_OF_ANOTHER_KIND = {  # `eos_token`, `cache_key`, `low_pass`
    "token": word_set(
        "bos eos pad unk sep cls mask stop start end special silence speaker style emotion lang language audio "
        "speech text prompt max min per first last next bpe"
    ),
    "key": word_set("cache sort public input output field text prompt speaker style emotion lang language music pitch"),
    "pass": word_set("low high band single two first second multi"),
    "signature": word_set("time key model"),
}
_SWITCHES = word_set("no use enable disable require skip allow with without")
IDENTIFIER_WORDS = word_set(  # a value under one of these may well look random
    "revision rev commit ref sha sha1 sha256 md5 hash checksum digest version tag image model models voice voices "
    "speaker speakers speech id uuid device devices gpu gpus seed name run host file path dir snapshots resolve blob "
    "audio embedding text prompt phonemes checkpoint ckpt lora adapter alias preset profile vocoder ifname"
)
WORD_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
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


def is_secret_name(name: str) -> bool:
    """Whether it may name a secret, whatever its value."""
    return strength_of(name) is not None


def names_a_secret(name: str, value: str) -> bool:
    """Whether this name makes this value a secret.

    A weak name leaves it to the value: `max_new_token = 2048`, `--cpu-pin 0-3` and `voice_key = "amy"` are none.
    """
    if name == "-p":
        return not _NO_PASSWORD_AFTER_P.fullmatch(value)
    if strength_of(name) != "weak":
        return is_secret_name(name)
    *before, last = words_of(name)
    is_range = re.fullmatch(r"-?\d{1,3}([.,-]\d{1,3})+", value)
    is_count = before and last in ("token", "key") and re.fullmatch(r"-?\d{1,6}", value)
    is_key_to_an_id = last == "key" and IDENTIFIER_WORDS.intersection(before[-1:])
    is_label = is_key_to_an_id and re.fullmatch(r"[a-z][\w.-]{0,11}", value)
    is_folder = last == "pwd" and value.startswith("/") and not before
    is_stage = last == "pass" and value in ("first", "second", "last", "final", "single")
    return not (is_range or is_count or is_label or is_folder or is_stage)


def name_of_short_option(command: str, value: str) -> str | None:
    """The name under which to judge `value`, after a command that ends in an option like `-p`.

    None if the command says no more about the option than its letter does.
    """
    if _OTHER_PASSWORD_OPTION.search(command):
        return "--password"
    is_a_plain_name = re.fullmatch(r"[a-z][a-z_-]*\d?", value)
    return "--name" if is_a_plain_name and _P_FOR_A_NAME.search(command) else None


def words_of(name: str) -> list[str]:
    """The words in a name of any style, in lower case and without numbers."""
    return [piece.lower() for piece in WORD_PIECE.findall(name) if not piece.isdigit()]


@lru_cache(maxsize=4096)
def strength_of(name: str) -> str | None:
    """Whether a name is "strong" or "weak" evidence of a secret, or none."""
    words = words_of(name)
    if not words or words[-1] in _ABOUT_A_SECRET or (words[0] in _SWITCHES and name.startswith("-")):
        return None
    if _STRONG.search("".join(words)):
        return "strong"
    is_weak = words[-1] in _WEAK or words[-1].endswith("token") or (name.isupper() and name.endswith("KEY"))
    other_kinds = _OF_ANOTHER_KIND.get(words[-1], frozenset())
    return "weak" if is_weak and not other_kinds.intersection(words[-2:-1]) else None
