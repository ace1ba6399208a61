"""From a case and what was heard to error counts, a diff and findings. No I/O."""

import re

import jiwer

from campaign.corpora.corpus import Case
from campaign.evidence.steps import DiffPart, ErrorCount, Transcript
from campaign.quality.words.differences import align
from campaign.quality.words.flags import Alignment, find_flags
from campaign.quality.words.meaning import unchecked_meaning
from campaign.quality.words.respelling import normalised_alike
from campaign.quality.words.tokens import Tokenizer
from campaign.speech.directions import without_unheard_asides


def score(case: Case, heard: str, *, request_id: str, audio_sha256: str) -> Transcript:
    """Compares what a recogniser heard with the case's text."""
    tokenizer = Tokenizer.of(case)
    speech = _without_remarks(heard, case.text)
    case = case.model_copy(update={"text": without_unheard_asides(case.text, speech)})
    plain = _count_errors(tokenizer.plain(case.text), tokenizer.plain(speech))
    if plain.errors:
        written, said = normalised_alike(case.text, speech, tokenizer)
    else:
        written = said = tokenizer.normalised(case.text)
    steps = align(written, said)
    differences = [step for step in steps if step.op != "equal"]
    alignment = Alignment(tokenizer, written, said, differences, tokenizer.sentences_and_asides(case.text))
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
        findings=find_flags(case, alignment),
        diff=[
            DiffPart(op=op, expected=tokenizer.joined(in_text.words), heard=tokenizer.joined(in_speech.words))
            for op, in_text, in_speech in steps
        ],
        unchecked_meaning=unchecked_meaning(case, tokenizer),
    )


def _without_remarks(heard: str, text: str) -> str:
    """Leaves out what Whisper writes in square brackets about sounds that are not speech, like [door closes]."""
    return re.sub(r"\[([^\[\]]*)\]", lambda found: found[0] if found[1].lower() in text.lower() else " ", heard)


def _count_errors(written: list[str], said: list[str]) -> ErrorCount:
    if not written or not said:
        return ErrorCount(errors=len(written) + len(said), length=len(written))
    edits = jiwer.process_words(" ".join(written), " ".join(said))
    return ErrorCount(errors=edits.substitutions + edits.deletions + edits.insertions, length=len(written))
