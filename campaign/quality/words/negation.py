"""Whether a difference adds or removes a negation: a word like "not", or an affix like "un-" or "-less"."""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from rapidfuzz.distance import Prefix

from campaign.quality.words.differences import (
    WordDifference,
    WordRange,
    differ_only_in_spaces,
    unshared_words,
    word_set,
)


class _Negations(NamedTuple):
    """How one language negates."""

    words: str  # a slash joins the forms of one word
    prefixes: dict[str, int] = {}  # with the fewest letters that must follow, as "around" is no negation of "round"
    suffixes: tuple[str, ...] = ()
    opposite_prefixes: str = ""  # pairs that turn one stem two ways, as in "increase" and "decrease"


_ROMANCE_PREFIXES = {"in": 4, "im": 4, "il": 4, "ir": 4, "anti": 4, "a": 6}
_NEGATIONS = {
    "en": _Negations(
        "not no non never none nobody nothing nowhere neither nor without aint anti unless except "
        "hardly scarcely barely rarely seldom",
        _ROMANCE_PREFIXES | {"un": 3, "non": 4, "dis": 4, "mis": 3, "ab": 6, "de": 5, "a": 7},
        ("less", "free"),
        "en/dis in/ex in/de im/ex en/de over/under up/down hyper/hypo",
    ),
    "de": _Negations(
        "nicht/nichts nie/niemals niemand/niemanden/niemandem kein/keine/keinen/keinem/keiner/keines/keins/keinerlei "
        "keinesfalls/keineswegs nirgends/nirgendwo nein ohne weder kaum",
        {"un": 3, "nicht": 4, "miss": 4, "in": 5, "il": 5, "ir": 5, "de": 6, "des": 6, "anti": 4, "a": 7},
        ("los", "lose", "losen", "loser", "loses", "losem", "frei", "freie", "freien", "freier", "freies", "freiem"),
        "ein/aus an/aus an/ab auf/ab auf/zu zu/ab ver/ent über/unter",
    ),
    "es": _Negations(
        "no ni nunca/jamás nada nadie ningún/ninguno/ninguna sin tampoco apenas",
        _ROMANCE_PREFIXES | {"des": 4, "dis": 5, "i": 5},
        opposite_prefixes="in/ex im/ex en/des",
    ),
    "fr": _Negations(
        "pas non ni jamais rien aucun/aucune nul/nulle/nullement guère sans",
        _ROMANCE_PREFIXES | {"dé": 4, "dés": 4, "mal": 5, "mé": 6, "non": 4},
        opposite_prefixes="in/ex im/ex en/dé em/dé",
    ),
    "it": _Negations(
        "non/no né mai niente/nulla nessun/nessuno/nessuna neanche/nemmeno/neppure senza",
        _ROMANCE_PREFIXES | {"dis": 4, "s": 6, "de": 6},
        opposite_prefixes="in/es im/es",
    ),
    "pt": _Negations(
        "não nem nunca/jamais nada ninguém nenhum/nenhuma tampouco sem",
        _ROMANCE_PREFIXES | {"des": 4, "i": 5},
        opposite_prefixes="in/ex im/ex en/des",
    ),
    "zh": _Negations("不 没/沒 未 别/別 无/無 非 勿"),
}
LANGUAGES = frozenset(_NEGATIONS)
_FIRST_FORMS = {
    language: {form: forms.partition("/")[0] for forms in negations.words.split() for form in forms.split("/")}
    for language, negations in _NEGATIONS.items()
}
_LONGEST_ENDING = 2  # letters by which two forms of a word may differ, like "lock" and "locked"
_SHORTEST_STEM = 4

_FRENCH_NE = word_set("ne n")
_FRENCH_AFTER_NE = word_set("plus personne point que qu")  # alone, they mean "more", "person", "point" and "that"
_FRENCH_BEFORE_A_NOUN = word_set("une la cette chaque par en toute seule même autre")
_FRENCH_REACH = 6  # words from "ne" to what completes it


def changes_negation(difference: WordDifference, language: str | None) -> bool:
    if language not in _NEGATIONS:
        return False
    written, said = unshared_words(*difference.words) if language == "en" else difference.words
    if differ_only_in_spaces(written, said):  # like "sino" and "si no"
        return False
    in_text, in_speech = _negating_words(written, language), _negating_words(said, language)
    if language == "fr":
        in_text += _french_pairs(difference.written)
        in_speech += _french_pairs(difference.said)
    negations = _NEGATIONS[language]
    return in_text != in_speech or _has_opposite(written, said, negations) or _has_opposite(said, written, negations)


def _negating_words(words: list[str], language: str) -> Counter[str]:
    first_forms = _FIRST_FORMS[language]
    return Counter(first_forms[word] for word in words if word in first_forms)


def _french_pairs(stretch: WordRange) -> Counter[str]:
    """The words of this stretch that negate only as a pair, like "ne" and "plus".

    The "ne" of "ne ... pas" is not among them: speech often drops it, and "pas" still negates.
    """
    words = stretch.whole
    places = set()
    for at, word in enumerate(words):
        previous = words[at - 1] if at else ""
        if word == "personne" and previous not in _FRENCH_BEFORE_A_NOUN:
            places.add(at)
        if word in _FRENCH_NE and (partner := _partner_of_ne(words, at)):
            is_audible = (previous, word) != ("on", "n")  # "on n'a" sounds like "on a"
            places |= {at, partner} if is_audible else {partner}
    return Counter(words[at] for at in places if stretch.start <= at < stretch.end)


def _partner_of_ne(words: list[str], ne: int) -> int | None:
    """Where the word stands that completes this "ne", if it is one that would not negate alone."""
    for at in range(ne + 1, min(ne + 1 + _FRENCH_REACH, len(words))):
        if words[at] in _FIRST_FORMS["fr"] or words[at] in _FRENCH_NE:
            return None
        if words[at] in _FRENCH_AFTER_NE:
            return at
    return None


def _has_opposite(words: list[str], others: list[str], negations: _Negations) -> bool:
    """Whether one of `words` is one of `others`, turned round by an affix."""
    bare = set(others) - set(words)
    # A prefix may have been written as a word of its own, as in "in possible".
    bare -= {word for before, word in pairwise(others) if before in negations.prefixes and before != "a"}
    return any(_is_opposite(word, other, negations) for word in set(words) - set(others) for other in bare)


def _is_opposite(word: str, other: str, negations: _Negations) -> bool:
    for prefix, shortest in negations.prefixes.items():
        if word.startswith(prefix) and _are_forms_of_one_word(word.removeprefix(prefix), other, shortest):
            return True
    for suffix in negations.suffixes:
        stem = word.removesuffix(suffix)
        if stem != word and len(stem) >= 3 and _is_stem_or_its_opposite(other, stem):
            return True
    for pair in negations.opposite_prefixes.split():
        one, opposite = pair.split("/")
        if word.startswith(one) and other.startswith(opposite):
            stems = word.removeprefix(one), other.removeprefix(opposite)
            if _are_forms_of_one_word(*stems, _SHORTEST_STEM):
                return True
    return False


def _are_forms_of_one_word(first: str, second: str, shortest: int) -> bool:
    shared = Prefix.similarity(first, second)
    if first == second:
        return shared >= shortest
    return shared >= max(shortest, _SHORTEST_STEM, len(first) - _LONGEST_ENDING, len(second) - _LONGEST_ENDING)


def _is_stem_or_its_opposite(word: str, stem: str) -> bool:
    """Whether a word is the stem or its opposite, as "use" and "useful" are for "useless"."""
    return word == stem or word.startswith((f"{stem}ful", f"{stem}voll", f"{stem}haltig", f"{stem}pflichtig"))
