"""A fault that most clips of a voice share is the run's. It is reported once, and a few clips are heard for it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from campaign.assessment.clips import Clip, by_voice
from campaign.assessment.model import FlaggedCase, FlagStatus, RunFlag
from campaign.evidence.steps import Review
from campaign.speech.findings import Finding

_FEWEST_CLIPS = 5
# These are faults in a text's own words. To hear that one number was said well tells nothing of the next.
_NEVER_SHARED = {"negation", "number", "date", "critical_word", "missing_speech", "other_words"}
_OF_LENGTH = {"extra_speech", "repeat", "missing_ending"}
_FAR_WORSE = 10  # letters

FindingsByCase = Mapping[str, Sequence[Finding]]


class SharedFault(NamedTuple):
    """One kind of finding, on more than half of a voice's clips."""

    kind: str
    findings: FindingsByCase  # in the corpus's order
    letters: Mapping[str, int]  # by case, the most that were lost or added in one place

    @property
    def samples(self) -> list[str]:
        """The cases to hear: the first, the middle one and the last."""
        case_ids = list(self.findings)
        return [case_ids[0], case_ids[len(case_ids) // 2], case_ids[-1]]

    @property
    def represented(self) -> set[str]:
        """The cases that the samples stand for. A leaked word stands for no invented sentence."""
        others = self.findings.keys() - self.samples
        if self.kind not in _OF_LENGTH:
            return others
        heard = max(self.letters[case_id] for case_id in self.samples)
        return {case_id for case_id in others if self.letters[case_id] < heard + _FAR_WORSE}


def shared_faults(clips: list[Clip], findings: FindingsByCase) -> Iterator[SharedFault]:
    for voice in by_voice(clips):
        by_kind: dict[str, dict[str, list[Finding]]] = defaultdict(lambda: defaultdict(list))
        for clip in voice:
            for finding in findings[clip.case.id]:
                by_kind[finding.kind][clip.case.id].append(finding)
        for kind, found in by_kind.items():
            if kind not in _NEVER_SHARED and len(found) >= _FEWEST_CLIPS and 2 * len(found) > len(voice):
                yield SharedFault(kind, dict(found), {clip.case.id: _change_of_length(clip) for clip in voice})


def _change_of_length(clip: Clip) -> int:
    parts = (part for transcript in clip.transcripts for part in transcript.diff)
    return max((abs(len(part.heard) - len(part.expected)) for part in parts), default=0)


def left_to_hear(
    findings: FindingsByCase, faults: list[SharedFault], reviews: Mapping[str, list[Review]]
) -> FindingsByCase:
    """The findings, less those that a sample stands for. One that a listener has answered stays with its answer."""
    left = dict(findings)
    for fault in faults:
        for case_id in fault.represented:
            answered = {reason for review in reviews[case_id] for reason in review.reasons}
            left[case_id] = [each for each in left[case_id] if each.kind != fault.kind or each in answered]
    return left


def run_flag(fault: SharedFault, flagged: list[FlaggedCase]) -> RunFlag:
    """A shared fault is cleared with its samples, and confirmed with any clip that has it."""
    statuses = {case.case_id: case.status for case in flagged if case.case_id in fault.findings}
    status: FlagStatus = "cleared" if all(statuses[case_id] == "cleared" for case_id in fault.samples) else "open"
    return RunFlag(
        kind=fault.kind,
        message=fault.findings[fault.samples[0]][0].message,
        status="confirmed" if "confirmed" in statuses.values() else status,
        case_ids=list(fault.findings),
        sample_case_ids=fault.samples,
        places={case_id: [(each.start_s, each.end_s) for each in found] for case_id, found in fault.findings.items()},
    )
