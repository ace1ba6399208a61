"""The flags of one hearing: the recogniser's, unless the aligner overrules them, and what the aligned text leaves over.

A misfit is in nats, and one clearly wrong letter costs about 10. The aligner misspells much, so the limits are wide.
"""

from collections.abc import Iterator
from statistics import median_low

from campaign.evidence.alignment import Alignment, Mismatch, SecondOpinion
from campaign.speech.findings import Finding, Stretch

_MOST_MISFIT_TO_OVERRULE, _LEAST_MARGIN = 8, 6
_MOST_MISFIT_IN_A_CLOSE_CALL, _LEAST_MARGIN_IN_A_CLOSE_CALL = 15, -1
_MOST_CERTAINTY_OF_A_SLIP = 3
OF_ONE_WORD = {"number", "date", "negation", "critical_word"}  # kinds of flag
_MOST_MISFIT_OF_A_MERGED_REPEAT = 4  # the aligner leans toward writing a short word once
_SLIGHT_MISFIT, _CLEAR_MISFIT, _GROSS_MISFIT = 10, 20, 30
_ADDED_BETWEEN_WORDS, _ADDED_TO_WORDS, _ADDED_BESIDE_A_NUMBER = 3, 4, 10  # letters
_SWAPPED_LETTERS, _GARBLED_LETTERS = 4, 6
_MOST_EDITS_BEFORE_A_CUT = 2
_MISFIT_OF_A_LOST_SYLLABLE = 35
_LEAST_MISFIT_OF_AN_OPPOSITE = 5
_LEAST_MISFIT_OF_A_CUT = 1  # below it, the whole word fits about as well
_MOST_MISFIT_TO_AGREE = 3
_UNSURE_ENTROPY_IN_NOTATION, _UNSURE_ENTROPY, _GARBLED_ENTROPY = 6.5, 8, 15
_MOST_MISFIT_OF_A_SPELLING, _MOST_MISFIT_OF_NOTATION, _MOST_MISFIT_OF_A_NAME = 40, 60, 95
_NEAR_NOTATION = {"notation", "beside_notation"}
_OFTEN_SWALLOWED = {"a", "an", "and", "are", "had", "has", "is", "it", "of", "that", "the", "to"}
_MOST_QUOTED = 80


def aligned_flags(alignment: Alignment) -> list[Finding]:
    """A stretch that both models doubt is flagged once."""
    found = [opinion.finding for opinion in alignment.second_opinions if not is_overruled(opinion)]
    flagged = list(found)
    for finding, stretch in _unexplained(alignment):
        if not any(map(stretch.overlaps, flagged)):
            found.append(finding)
            flagged.append(stretch)
    return [*found, *_misread_amounts(alignment)]


def lost_or_added(alignment: Alignment) -> list[Stretch]:
    """Where the aligner heard words go, come or repeat."""
    mismatches = [
        each
        for each in alignment.mismatches
        if _lost_or_added(each) or (each.reversed_word or "").lower() in ("no", "not")
    ]
    return [*mismatches, *(stretch for each, stretch in _unexplained(alignment) if each.kind == "repeat")]


def doubts(alignment: Alignment) -> list[Mismatch]:
    """Where the letters are more than slightly unlike the text's, whether or not that makes a flag."""
    return [each for each in alignment.mismatches if each.misfit >= _SLIGHT_MISFIT]


def is_overruled(opinion: SecondOpinion) -> bool:
    """Whether the aligner plainly heard the text, or both models find it about as likely as the recogniser's words."""
    is_a_slip = opinion.certainty is not None and opinion.certainty <= _MOST_CERTAINTY_OF_A_SLIP
    return _is_plainly_heard(opinion) or (is_undecided(opinion) and is_a_slip)


def _is_plainly_heard(opinion: SecondOpinion) -> bool:
    """That the recogniser's words fit worse is not enough: both may err."""
    least_margin = _CLEAR_MISFIT if opinion.finding.kind == "repeat" else _LEAST_MARGIN
    return opinion.misfit <= _MOST_MISFIT_TO_OVERRULE and opinion.margin >= least_margin + opinion.misfit


def is_undecided(opinion: SecondOpinion) -> bool:
    """Whether the aligner heard something near the text, and leaves it to the recogniser to say how sure it is."""
    is_close = opinion.misfit <= _MOST_MISFIT_IN_A_CLOSE_CALL and opinion.margin >= _LEAST_MARGIN_IN_A_CLOSE_CALL
    return opinion.finding.kind in OF_ONE_WORD and is_close and not _is_plainly_heard(opinion)


def _unexplained(alignment: Alignment) -> Iterator[tuple[Finding, Finding]]:
    """The aligner's own findings, the most telling first, each with the stretch that it accounts for."""
    for repeat in sorted(alignment.repeats, key=lambda repeat: -repeat.gain):
        if repeat.misfit <= (_GROSS_MISFIT + repeat.gain / 2 if repeat.gain >= 0 else _MOST_MISFIT_OF_A_MERGED_REPEAT):
            message = f"{_quoted(repeat.words)} was said again"
            finding = Finding(kind="repeat", message=message, start_s=repeat.start_s, end_s=repeat.end_s)
            yield finding, finding.model_copy(update={"start_s": repeat.first_said_s})
    for mismatch in alignment.mismatches:
        if kind := _kind(mismatch, _usual_misfit(alignment, mismatch)):
            finding = Finding(kind=kind, message=_message(mismatch), start_s=mismatch.start_s, end_s=mismatch.end_s)
            yield finding, finding


def _usual_misfit(alignment: Alignment, apart_from: Mismatch) -> float:
    """How badly the aligner misspells the rest of the clip, as it does in a voice unlike those that it learnt from."""
    others = [each.misfit for each in alignment.mismatches if each is not apart_from]
    return min(median_low(others or [0]), _SLIGHT_MISFIT)


def _misread_amounts(alignment: Alignment) -> Iterator[Finding]:
    """Named beside any other flag there: told only that "45" was misheard, a listener would hear it and pass."""
    for amount in alignment.misreadings:
        if amount.gain >= _SLIGHT_MISFIT:
            message = f"{_quoted(amount.written)} was read with its currency first"
            yield Finding(kind="number", message=message, start_s=amount.start_s, end_s=amount.end_s)


def _message(mismatch: Mismatch) -> str:
    written, heard = _quoted(mismatch.written.strip('"')), _quoted(mismatch.heard)
    if mismatch.reversed_word:
        return f"{_quoted(mismatch.reversed_word)} sounded like its opposite"
    if not mismatch.written:
        return f"something like {heard} is not in the text"
    return f"{written} sounded like {heard}" if mismatch.heard else f"{written} was not heard"


def _kind(mismatch: Mismatch, usual_misfit: float) -> str | None:
    if mismatch.reversed_word and mismatch.misfit >= _LEAST_MISFIT_OF_AN_OPPOSITE:
        return "negation"
    if kind := _lost_or_added(mismatch):
        return kind
    if _is_ordinary(mismatch) and _is_swapped(mismatch):
        return "other_words"
    if _is_garbled(mismatch, usual_misfit) or _is_beyond_any_reading(mismatch):
        return "garbled"
    return "other_words" if _is_mispronounced(mismatch) else None


def _is_ordinary(mismatch: Mismatch) -> bool:
    """Whether the spelling says how these words sound. An unknown reading of a number may add to those beside it."""
    return mismatch.spelling == "plain" or (mismatch.spelling == "beside_notation" and mismatch.added < _ADDED_TO_WORDS)


def _lost_or_added(mismatch: Mismatch) -> str | None:
    if _is_extra(mismatch):
        return "extra_speech"
    if mismatch.spelling not in _NEAR_NOTATION and _is_lost(mismatch):
        return "missing_ending" if mismatch.place == "end" else "missing_speech"
    is_cut = mismatch.spelling == "plain" and mismatch.place == "end" and _is_cut(mismatch)
    return "missing_ending" if is_cut else None


def _is_extra(mismatch: Mismatch) -> bool:
    """Beside a number or a symbol, added letters may be part of a reading that is not known."""
    if mismatch.spelling in _NEAR_NOTATION:
        least = _ADDED_TO_WORDS if mismatch.place == "start" else _ADDED_BESIDE_A_NUMBER
        return not mismatch.written and mismatch.added >= least and mismatch.misfit >= _CLEAR_MISFIT
    if mismatch.written:
        return mismatch.added >= _ADDED_TO_WORDS and mismatch.misfit >= _CLEAR_MISFIT
    return mismatch.added >= _ADDED_BETWEEN_WORDS and mismatch.misfit >= _SLIGHT_MISFIT


def _is_cut(mismatch: Mismatch) -> bool:
    """Whether the last letters are missing, and those before them are right or nearly so."""
    other_edits = _MOST_EDITS_BEFORE_A_CUT if mismatch.misfit >= _SLIGHT_MISFIT else 0
    is_lost = mismatch.lost_at_the_end > 0 and mismatch.misfit >= _LEAST_MISFIT_OF_A_CUT
    return is_lost and mismatch.edits - mismatch.lost_at_the_end <= other_edits


def _is_lost(mismatch: Mismatch) -> bool:
    is_unheard = mismatch.letters + mismatch.added <= mismatch.letters / 4
    return is_unheard and mismatch.misfit >= _CLEAR_MISFIT and mismatch.written.lower() not in _OFTEN_SWALLOWED


def _is_swapped(mismatch: Mismatch) -> bool:
    """Whether both models heard the same other words, which are unlike the text's."""
    agree = mismatch.transcribed_misfit is not None and mismatch.transcribed_misfit <= _MOST_MISFIT_TO_AGREE
    return agree and _is_another_word(mismatch) and mismatch.misfit >= _GROSS_MISFIT


def _is_mispronounced(mismatch: Mismatch) -> bool:
    """Whether it is too far off for a spelling by ear, or the recogniser, which knows how words sound, rules it out."""
    is_far_off = _is_another_word(mismatch) and mismatch.misfit >= _MOST_MISFIT_OF_A_SPELLING
    return is_doubted(mismatch) and (is_far_off or (mismatch.certainty or 0) > _MOST_CERTAINTY_OF_A_SLIP)


def is_doubted(mismatch: Mismatch) -> bool:
    """Whether neither model heard these ordinary words. Each may have its own spelling of what it did hear."""
    is_disputed = _is_ordinary(mismatch) and mismatch.transcribed_misfit is not None
    least_misfit = _CLEAR_MISFIT if mismatch.edits >= _SWAPPED_LETTERS else _MISFIT_OF_A_LOST_SYLLABLE
    return is_disputed and mismatch.misfit >= least_misfit


def _is_another_word(mismatch: Mismatch) -> bool:
    return mismatch.edits >= max(_SWAPPED_LETTERS, 0.6 * mismatch.letters)


def _is_garbled(mismatch: Mismatch, usual_misfit: float) -> bool:
    """Whether the aligner could make out no letters for sure, or those of ordinary words are far from the text's.

    Where it is sure of them, it may only have spelt the words by ear, as "dounced us" for "downstairs".
    """
    is_unlike = _is_ordinary(mismatch) and mismatch.edits >= max(_GARBLED_LETTERS, 2.5 + mismatch.letters / 3)
    least_misfit = _CLEAR_MISFIT + usual_misfit if mismatch.entropy >= _UNSURE_ENTROPY else _MOST_MISFIT_OF_A_SPELLING
    return mismatch.entropy >= _GARBLED_ENTROPY or (is_unlike and mismatch.misfit >= least_misfit)


def _is_beyond_any_reading(mismatch: Mismatch) -> bool:
    """A symbol may be read in a way that is not known. That adds letters, which both models make out."""
    if mismatch.spelling == "name":
        return mismatch.misfit >= _MOST_MISFIT_OF_A_NAME
    if mismatch.spelling != "notation" or mismatch.transcribed_misfit is None:
        return False
    is_replaced = mismatch.added < _ADDED_TO_WORDS and mismatch.misfit >= _MOST_MISFIT_OF_NOTATION
    fits_neither = min(mismatch.misfit, mismatch.transcribed_misfit) >= _MOST_MISFIT_OF_A_SPELLING
    return is_replaced or (fits_neither and mismatch.entropy >= _UNSURE_ENTROPY_IN_NOTATION)


def _quoted(text: str) -> str:
    return f'"{text[:_MOST_QUOTED]}..."' if len(text) > _MOST_QUOTED else f'"{text}"'
