"""`transcribe`."""

import os
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from campaign.evidence.runs import find_run, whole_run
from campaign.evidence.steps import Transcript
from campaign.listening.store import record_saved_defects
from campaign.quality.transcription.choice import Overrides
from campaign.quality.transcription.transcribe import OnClip, clip_line, transcribe_run
from campaign.supervisor.recovery import recover_all
from campaign.supervisor.registry import run_lock
from campaign.support.errors import HostBusy
from campaign.support.files import pretty_json
from campaign.views.terminal.output import Screen, clock
from campaign.views.terminal.progress import bar
from campaign.views.terminal.verdict import show_verdict

_BAR_CELLS = 24


def transcribe(arguments: Namespace, out: Screen, err: Screen) -> int:
    for recovery in recover_all(arguments.runs_dir):
        if recovery.status != "running":
            err.line(recovery.message)
    folder = whole_run(find_run(arguments.run, arguments.runs_dir))
    record_saved_defects(folder, signers=arguments.signers, key=arguments.key)
    try:
        with run_lock(f"{folder.name}, being transcribed"), _progress(err) as on_clip:
            assessment = transcribe_run(
                folder,
                _overrides(arguments),
                signers=arguments.signers,
                key=arguments.key,
                tell=err.line,
                on_clip=on_clip,
            )
    except HostBusy as busy:
        raise HostBusy(f"{str(busy).rpartition('; ')[0]}; transcribe when it has ended") from None
    if arguments.json:
        out.write(pretty_json(assessment))
    else:
        show_verdict(out, assessment, folder)
    return 0


def _overrides(arguments: Namespace) -> Overrides:
    model = arguments.model
    if model and not arguments.endpoint and (model.startswith(".") or os.path.isdir(model)):
        model = os.path.abspath(model)
    return Overrides(model, arguments.endpoint, arguments.api_key_env, arguments.local)


@contextmanager
def _progress(screen: Screen) -> Iterator[OnClip]:
    """One line that is redrawn on a terminal, and a line for each case in a pipe."""
    times: list[float] = []
    flagged = 0

    def on_clip(done: int, total: int, transcript: Transcript) -> None:
        nonlocal flagged
        flagged += bool(transcript.findings)
        times.append(time.monotonic())
        if not screen.is_terminal:
            screen.line(clip_line(done, total, transcript))
            return
        cells = "".join(
            screen.styled(*span) for span in bar(done / total, _BAR_CELLS, "cyan", unicode=screen.draws_unicode)
        )
        recent = times[-6:]  # cases that were heard before take no time
        pace_s = (recent[-1] - recent[0]) / max(1, len(recent) - 1)
        left = f", {clock(pace_s * (total - done))} left" if done > 1 else ""
        screen.write(f"\r\x1b[K{cells}  {done} of {total}, {flagged} flagged{left}")

    try:
        yield on_clip
    except KeyboardInterrupt:
        screen.write("\r\x1b[K" if screen.is_terminal else "")
        if times:
            screen.line("what was heard is kept, and the same command carries on")
        raise
    finally:
        screen.write("\r\x1b[K" if screen.is_terminal and times else "")
