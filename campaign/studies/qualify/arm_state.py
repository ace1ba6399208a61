"""One arm on its way through a qualification."""

from dataclasses import dataclass
from pathlib import Path

from campaign.arms.resolve import ResolvedArm
from campaign.comparison.qualification import Ruling, Standing
from campaign.evidence.runs import load_assessment
from campaign.support.privacy import anonymous_text


@dataclass(eq=False)
class ArmState:
    """An arm, and what has become of it so far."""

    resolved: ResolvedArm
    folder: Path | None = None
    is_reused: bool = False
    trouble: Ruling | None = None  # what kept it from a run, or its run from the checks

    @property
    def name(self) -> str:
        return self.resolved.name

    def note_trouble(self, standing: Standing, words: object) -> None:
        """The words go into the report, so they lose secrets and this machine's names."""
        reason = self.resolved.known_secrets.masked(str(words).removeprefix(f"{self.resolved.path}: "))
        self.trouble = Ruling(standing, anonymous_text(reason))

    @property
    def is_due(self) -> bool:
        return not (self.folder or self.trouble)

    @property
    def speech_status(self) -> str | None:
        return load_assessment(self.folder)["independent_quality"]["asr_status"] if self.folder else None

    @property
    def lacks_checks(self) -> bool:
        if not (self.folder and self.resolved.arm.wants_speech_checks):
            return False
        assessment = load_assessment(self.folder)
        has_speech = assessment["outcome"] == "complete" and assessment["tts"]["duration_source"] != "tokens"
        return bool(has_speech and self.speech_status == "not_evaluated")
