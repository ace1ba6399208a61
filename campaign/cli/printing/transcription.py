"""The progress that `transcribe` shows."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from campaign.assessment.words import word_findings
from campaign.evidence.steps import Transcript
from campaign.quality.transcription.transcribe import OnClip, clip_line
from campaign.views.terminal.output import Screen
from campaign.views.terminal.progress import bar
from campaign.views.text import clock

_BAR_CELLS = 24
_ERASE_LINE = "\r\x1b[K"


@contextmanager
def show_progress(screen: Screen) -> Iterator[OnClip]:
    """Yields what to call for each clip. It redraws one line on a terminal, and prints a line a clip in a pipe."""
    times: list[float] = []
    flagged = 0

    def on_clip(done: int, total: int, transcript: Transcript) -> None:
        nonlocal flagged
        flagged += bool(word_findings(transcript))
        times.append(time.monotonic())
        if not screen.is_terminal:
            screen.line(clip_line(done, total, transcript))
            return
        spans = bar(done / total, _BAR_CELLS, "cyan", unicode=screen.draws_unicode)
        cells = "".join(screen.styled(*span) for span in spans)
        recent = times[-6:]  # cases that were heard before take no time
        pace_s = (recent[-1] - recent[0]) / max(1, len(recent) - 1)
        left = f", {clock(pace_s * (total - done))} left" if done > 1 else ""
        screen.write(f"{_ERASE_LINE}{cells}  {done} of {total}, {flagged} flagged{left}")

    try:
        yield on_clip
    except KeyboardInterrupt:
        screen.write(_ERASE_LINE if screen.is_terminal else "")
        if times:
            screen.line("what was heard is kept, and the same command carries on")
        raise
    finally:
        screen.write(_ERASE_LINE if screen.is_terminal and times else "")
