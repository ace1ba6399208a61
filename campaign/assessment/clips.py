"""A run's clips, as the judges of recorded measurements are given them."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from campaign.corpora.corpus import Case
from campaign.evidence.records import CaseRow, Evidence
from campaign.evidence.steps import Transcript
from campaign.speech.findings import Finding

_NO_PART_OF_A_VOICE = {"seed", "temperature", "top_k", "top_p", "repetition_penalty", "max_tokens", "max_new_tokens"}


class Clip(NamedTuple):
    """A successful warm case, with all that was recorded of it."""

    case: Case
    row: CaseRow
    transcripts: list[Transcript]  # of this very audio, oldest first


Judge = Callable[[Evidence, list[Clip]], Iterable[tuple[str, Finding]]]  # gives each finding with its case's id


def by_voice(clips: Iterable[Clip]) -> list[list[Clip]]:
    """Groups the clips whose cases ask for the same voice. Any field of a case's own may choose one, but for a few."""
    groups = defaultdict(list)
    for clip in clips:
        asked = {name: value for name, value in (clip.case.request or {}).items() if name not in _NO_PART_OF_A_VOICE}
        groups[json.dumps(asked, sort_keys=True)].append(clip)
    return list(groups.values())


def first_takes(texts: Mapping[str, str]) -> dict[str, str]:
    """For each clip's id, that of the first clip with its text. Only those should say what is usual for a voice.

    Takes of one text are alike, and would make any other text seem odd. Where there is no other, each take counts.
    """
    firsts = {text: name for name, text in reversed(list(texts.items()))}
    return {name: firsts[text] if len(firsts) > 1 else name for name, text in texts.items()}
