"""Transcribing at the end of a run, where its arm asks for that."""

from collections.abc import Callable
from pathlib import Path

from campaign.arms.resolve import ResolvedArm


def require_recogniser(resolved: ResolvedArm) -> None:
    """Before the launch: raises if the transcription that the arm asks for could not be done."""
    raise NotImplementedError


def transcribe_sealed(
    resolved: ResolvedArm, folder: Path, *, key: Path | None, lock: int, tell: Callable[[str], None]
) -> None:
    """With the server down and the run lock still held. A failure is told, and leaves the run as it was sealed."""
    raise NotImplementedError
