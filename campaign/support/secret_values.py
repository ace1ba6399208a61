"""What a value's own shape says: that it is no secret, that it is one, or that it is easy to guess. Pure."""

import math
import re

from campaign.support.secret_names import WORD_PIECE, word_set, words_of

MASK = "[secret]"
_GUESSABLE_BITS = 48  # about a day's search on one graphics card
_NO_SECRET = word_set(
    "true false yes no on off none null nil empty dummy unused unset auto disabled enabled required optional missing "
    "invalid basic bearer token not-needed not_needed not-required no-key sk-no-key-required "
    "ollama lm-studio sk-local sk-dummy sk-test test test-key fake fake-key dummy-key placeholder anything "
    "nobody nogroup"
)
_PASSWORD_WORD = re.compile(r"p|\w*(passw(or)?d|passphrase|passcode)|pass|pwd|pw|pin")
_KEY_WORDS = word_set("key apikey token pat jwt")
_MAY_NAME_A_FILE = word_set("key keys credential credentials creds cookie cookies secrets auth")
_REFERENCE = re.compile(
    r"\[secret\]|\{(?:port|python|arm_dir|(?:assets|vars)\.[\w-]+)\}|\$\{\w+\}|(?<![\w$])\$[A-Z_][A-Z0-9_]*\b"
)
_NO_VALUE = re.compile(r"<.*>$|\[[A-Z]+\]$|\*+$|-?[\d.]{1,3}$|--[a-z-]+(=|$)|\[(s|se|sec|secr|secre|secret)?\.*$")
_SUBSTITUTION = re.compile(r"\$\(|`")
_CODE = re.compile(r"\$[a-z_]+$|[a-z]+[._][a-z_.]+[(\[]")  # in a script, it stands for a value
_BARE_FILE = re.compile(r"[\w.-]+\.(?:pem|key|json|txt|crt)")
_FILE = re.compile(r"(?:~|\.\.?|\{[\w.-]+\}|\$\{?\w+\}?)/|(?:/[a-z0-9_.-]+){2,}$|[\w./-]+\.(?:pem|key|json|txt|crt)$")
_WORD_AND_NUMBER = re.compile(r"[A-Za-z][a-z@$0134]{2,11}([A-Z][a-z]{2,11})?[\W_]?\d{0,6}[\W_]{0,2}")  # Summer2024!


def is_secret_value(value: str, name: str, *, is_literal: bool) -> bool:
    """Whether a value that stands in a secret's place is one. Outside a literal text, it may be code."""
    if _SUBSTITUTION.match(value) or (not is_literal and _CODE.match(value)):
        return False
    return could_be_secret(value) or (is_password_in_disguise(value, name) and (is_literal or "$" not in value))


def could_be_secret(value: str) -> bool:
    """Whether it could be one: not a switch, a small number, a file's name, or a reference to a value elsewhere."""
    value = value.strip()
    literal = _REFERENCE.sub("", value)
    if literal != value:
        literal = re.sub(r"\W", "", literal)  # the marks between references
    if len(literal) < 3 or value.lower() in _NO_SECRET:
        return False
    return not (_NO_VALUE.match(value) or _FILE.match(value) or value.startswith(MASK[:-1]))


def is_password_in_disguise(value: str, name: str) -> bool:
    """Whether a value that looks like a variable or a file's name is more likely a password, under this name.

    `--token $HF_TOKEN` and `--ssl-key server.key` are what they look like. `--password $UPER` and `x.key` are not.
    """
    words = set(words_of(name))
    is_password = any(map(_PASSWORD_WORD.fullmatch, words))
    if name and _BARE_FILE.fullmatch(value):
        return is_password or not words & _MAY_NAME_A_FILE or bool(words & {"api", "apikey"})
    if not re.match(r"\$[A-Z_]\S{2,}$", value) or "/" in value:
        return False
    last = value[1:].rpartition("_")[2].lower()
    names_its_kind = last in words or _PASSWORD_WORD.fullmatch(last) or (last in _KEY_WORDS and not is_password)
    return not (names_its_kind and re.fullmatch(r"\$[A-Z0-9_]+", value))


def is_guessable(secret: str) -> bool:
    """Whether a dictionary, or trying every text of this length and these kinds of character, would soon find it."""
    alphabets = {"[a-z]": 26, "[A-Z]": 26, "[0-9]": 10, "[^A-Za-z0-9]": 33}
    size = sum(count for pattern, count in alphabets.items() if re.search(pattern, secret))
    return len(secret) * math.log2(size or 1) < _GUESSABLE_BITS or bool(_WORD_AND_NUMBER.fullmatch(secret))


def looks_random(word: str) -> bool:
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
    """Whether a run of letters and digits is unlike words."""
    if re.fullmatch(r"(?i)(?=.*[a-f])(?=.*\d)[0-9a-f]{10,}", letters):
        return True
    pieces = WORD_PIECE.findall(letters)
    letters_in_words = sum(len(piece) for piece in pieces if _can_be_said(piece))
    is_wordy = letters_in_words >= 0.6 * len(letters) and len(pieces) < 10
    is_long = len(letters) >= 16 and not letters.isdigit()
    return not is_wordy and (len(pieces) >= 5 or is_long)


def _can_be_said(piece: str) -> bool:
    """Whether a piece has three letters, a vowel, and no long run without one."""
    has_a_vowel = re.search("(?i)[aeiouy]", piece) is not None
    return len(piece) >= 3 and has_a_vowel and not re.search("(?i)[^aeiouy]{5}", piece)
