"""From a case and what was heard to error counts, a diff and findings. No I/O."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Literal

import jiwer

from campaign.corpora.corpus import Case
from campaign.evidence.steps import DiffPart, ErrorCount, Transcript
from campaign.quality.words.english import other_spellings
from campaign.quality.words.flags import Alignment, find_flags
from campaign.quality.words.meaning import unchecked_meaning
from campaign.quality.words.notation import is_notation
from campaign.quality.words.tokens import Reading
from campaign.speech.directions import without_directions, without_unheard_asides

Step = tuple[Literal["equal", "replace", "delete", "insert"], int, int, int, int]


def score(case: Case, heard: str, *, request_id: str, audio_sha256: str) -> Transcript:
    reading = Reading.of(case)
    speech = _without_remarks(heard, case.text)
    case = case.model_copy(update={"text": without_unheard_asides(case.text, speech)})
    plain = _count(reading.plain(case.text), reading.plain(speech))
    written = reading.normalised(case.text)
    said = reading.normalised(_punctuated_as(case.text, speech, reading)) if plain.errors else written
    if reading.english:
        said = _spelt_as(written, said)
    steps = _steps(written, said)
    differences = [step[1:] for step in steps if step[0] != "equal"]
    # One wrong word is one error, even where normalising makes two words of it, as of "can't".
    errors = min(_count(written, said).errors, plain.errors)
    return Transcript(
        case_id=case.id,
        request_id=request_id,
        audio_sha256=audio_sha256,
        heard=heard,
        unit="character" if reading.by_character else "word",
        plain=plain,
        normalised=ErrorCount(errors=errors, length=len(written)),
        findings=find_flags(case, Alignment(reading, written, said, differences, reading.wholes(case.text))),
        diff=[
            DiffPart(op=op, expected=reading.joined(written[a:b]), heard=reading.joined(said[c:d]))
            for op, a, b, c, d in steps
        ],
        unchecked_meaning=unchecked_meaning(case, reading),
    )


def _steps(written: Sequence[str], said: Sequence[str]) -> list[Step]:
    """Longest runs first. The fewest edits would scatter a lost sentence wherever a "the" happens to match."""
    return SequenceMatcher(None, written, said, autojunk=False).get_opcodes()


def _without_remarks(heard: str, text: str) -> str:
    """Whisper describes what is not speech in square brackets, like [door closes]."""
    return re.sub(r"\[([^\[\]]*)\]", lambda found: found[0] if found[1].lower() in text.lower() else " ", heard)


def _punctuated_as(text: str, heard: str, reading: Reading) -> str:
    """What was heard, with the text's own spelling of each word that differs only in punctuation, like "U.S."."""
    written, said = without_directions(text).split(), without_directions(heard).split()
    keys = ([" ".join(reading.plain(word)) or word for word in words] for words in (written, said))
    for op, a, b, c, d in _steps(*keys):
        if op == "equal":
            said[c:d] = written[a:b]
    return " ".join(said)


def _spelt_as(written: list[str], said: list[str]) -> list[str]:
    """What was heard, with the text's own words wherever they say the same: "1/2" for "a half", or the reverse."""
    # Notation first and anywhere, or the "to" of "9 to 5" is lined up with another "to" nearby.
    for word in filter(is_notation, dict.fromkeys(written)):
        if word not in said:
            ranges = [run for run in other_spellings(word) if "to" in run and _place_of(run, written) is None]
            said = _with_one_run_replaced(said, ranges, word)
    respelt = []
    for op, a, b, c, d in _steps(written, said):
        words = said[c:d]
        if op == "replace":
            for word in written[a:b]:
                words = _with_one_run_replaced(words, other_spellings(word), word)
            words = [each for word in words for each in _as_in(written[a:b], word)]
        respelt += words
    return respelt


def _with_one_run_replaced(words: list[str], runs: list[list[str]], word: str) -> list[str]:
    for run in runs:
        if (at := _place_of(run, words)) is not None:
            return [*words[:at], word, *words[at + len(run) :]]
    return words


def _as_in(written: list[str], word: str) -> list[str]:
    runs = [] if word in written else other_spellings(word)
    return next((run for run in runs if _place_of(run, written) is not None), [word])


def _place_of(run: list[str], words: list[str]) -> int | None:
    return next((at for at in range(len(words)) if words[at : at + len(run)] == run), None)


def _count(written: list[str], said: list[str]) -> ErrorCount:
    if not written or not said:
        return ErrorCount(errors=len(written) + len(said), length=len(written))
    edits = jiwer.process_words(" ".join(written), " ".join(said))
    return ErrorCount(errors=edits.substitutions + edits.deletions + edits.insertions, length=len(written))
