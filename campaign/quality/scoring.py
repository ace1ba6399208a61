"""From a case and what was heard to error counts, a diff and findings. No I/O."""

from difflib import SequenceMatcher

import jiwer

from campaign.arms.corpus import Case
from campaign.evidence.transcripts import DiffPart, ErrorCount, Transcript
from campaign.quality.flags import Alignment, find_flags
from campaign.quality.words import Reading


def score(case: Case, heard: str, *, request_id: str, audio_sha256: str) -> Transcript:
    reading = Reading.of(case)
    written, said = reading.normalised(case.text), reading.normalised(heard)
    # Longest runs first. The fewest edits would scatter a lost sentence wherever a "the" happens to match.
    steps = SequenceMatcher(None, written, said, autojunk=False).get_opcodes()
    differences = [step[1:] for step in steps if step[0] != "equal"]
    return Transcript(
        case_id=case.id,
        request_id=request_id,
        audio_sha256=audio_sha256,
        heard=heard,
        unit="character" if reading.by_character else "word",
        plain=_count(reading.plain(case.text), reading.plain(heard)),
        normalised=_count(written, said),
        findings=find_flags(case, Alignment(reading, written, said, differences, reading.sentences(case.text))),
        diff=[
            DiffPart(op=op, expected=reading.joined(written[a:b]), heard=reading.joined(said[c:d]))
            for op, a, b, c, d in steps
        ],
    )


def _count(written: list[str], said: list[str]) -> ErrorCount:
    if not written or not said:
        return ErrorCount(errors=len(written) + len(said), length=len(written))
    edits = jiwer.process_words(" ".join(written), " ".join(said))
    return ErrorCount(errors=edits.substitutions + edits.deletions + edits.insertions, length=len(written))
