"""From a case and what was heard to error counts, a diff and findings. No I/O."""

import re

import jiwer

from campaign.corpora.corpus import Case
from campaign.evidence.alignment import Alignment
from campaign.evidence.steps import DiffPart, ErrorCount, Transcript
from campaign.quality.acoustic.wav2vec2 import Floats
from campaign.quality.words.alignment.letters import HeardLetters
from campaign.quality.words.alignment.measure import CostOf, measure
from campaign.quality.words.alignment.readings import letters_of
from campaign.quality.words.differences import align, word_set
from campaign.quality.words.flags import PlacedFinding, WordComparison, find_flags
from campaign.quality.words.meaning import unchecked_meaning
from campaign.quality.words.respelling import normalised_alike
from campaign.quality.words.tokens import Tokenizer
from campaign.speech.directions import without_directions, without_unheard_asides

_LEAST_SHARE_HEARD = 0.2  # of the letters; with fewer, the aligner cannot follow this voice
_MOST_MISSPELT = 0.1  # share of the letters, in a text that shows no other sign of being English
_SURELY_ENGLISH = word_set("the and you that with this not it from have")


def score(
    case: Case,
    heard: str,
    *,
    request_id: str,
    audio_sha256: str,
    audio_s: float | None = None,
    log_probs: Floats | None = None,
    cost_of: CostOf | None = None,
) -> Transcript:
    """Compares what a recogniser heard with the case's text, and both with wav2vec2's `log_probs` for the clip."""
    tokenizer = Tokenizer.of(case)
    speech = _without_remarks(heard, case.text)
    as_given, case = case, case.model_copy(update={"text": without_unheard_asides(case.text, speech)})
    plain = _count_errors(tokenizer.plain(case.text), tokenizer.plain(speech))
    if plain.errors:
        written, said = normalised_alike(case.text, speech, tokenizer)
    else:
        written = said = tokenizer.normalised(case.text)
    steps = align(written, said)
    differences = [step for step in steps if step.op != "equal"]
    comparison = WordComparison(tokenizer, written, said, differences, tokenizer.sentences_and_asides(case.text))
    flags = find_flags(case, comparison)
    second_opinion = _aligned(case, speech, comparison, flags, log_probs, cost_of)
    alignment, unaligned = (None, second_opinion) if isinstance(second_opinion, str) else (second_opinion, None)
    if alignment and without_directions(case.text) != as_given.text:  # a laugh or a sigh has letters too
        alignment = alignment.model_copy(update={"mismatches": []})
    whole_clip = {"start_s": 0.0, "end_s": round(audio_s, 2)} if audio_s else {}
    # One wrong word is one error, even where normalising makes two words of it, as of "can't".
    errors = min(_count_errors(written, said).errors, plain.errors)
    return Transcript(
        case_id=case.id,
        request_id=request_id,
        audio_sha256=audio_sha256,
        heard=heard,
        unit="character" if tokenizer.by_character else "word",
        plain=plain,
        normalised=ErrorCount(errors=errors, length=len(written)),
        findings=[] if alignment else list(dict.fromkeys(flag.finding.model_copy(update=whole_clip) for flag in flags)),
        diff=[
            DiffPart(op=op, expected=tokenizer.joined(in_text.words), heard=tokenizer.joined(in_speech.words))
            for op, in_text, in_speech in steps
        ],
        unchecked_meaning=unchecked_meaning(case, tokenizer),
        alignment=alignment,
        unaligned=unaligned,
    )


def _aligned(
    case: Case,
    speech: str,
    comparison: WordComparison,
    flags: list[PlacedFinding],
    log_probs: Floats | None,
    cost_of: CostOf | None,
) -> Alignment | str:
    """The clip's alignment, or why it has none."""
    if not comparison.tokenizer.english:
        return "the aligner knows only English"
    if log_probs is None:
        return "the aligner could not be fetched"
    heard, letters = HeardLetters(log_probs), len(letters_of(case.text))
    if len(heard.text) < _LEAST_SHARE_HEARD * min(letters, len(letters_of(speech))):
        return "the aligner heard no speech where the recogniser did"
    alignment = measure(case.text, speech, heard, comparison.written, flags, cost_of)
    misspelt = sum(mismatch.edits - abs(mismatch.added) for mismatch in alignment.mismatches)
    if not case.language and _SURELY_ENGLISH.isdisjoint(comparison.written) and misspelt > _MOST_MISSPELT * letters:
        return "no language is given, and the speech may not be English"
    return alignment


def _without_remarks(heard: str, text: str) -> str:
    """Leaves out what Whisper writes in square brackets about sounds that are not speech, like [door closes]."""
    return re.sub(r"\[([^\[\]]*)\]", lambda found: found[0] if found[1].lower() in text.lower() else " ", heard)


def _count_errors(written: list[str], said: list[str]) -> ErrorCount:
    if not written or not said:
        return ErrorCount(errors=len(written) + len(said), length=len(written))
    edits = jiwer.process_words(" ".join(written), " ".join(said))
    return ErrorCount(errors=edits.substitutions + edits.deletions + edits.insertions, length=len(written))
