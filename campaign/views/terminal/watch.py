"""Following a run to its end: as charts on a terminal, as plain lines, or as the trace's own rows. Reads only."""

import json
import os
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from campaign.evidence import records
from campaign.evidence.bundle import LiveFolder
from campaign.evidence.reader import Tail, json_row
from campaign.evidence.runs import find_run, runs_in, state_of
from campaign.support.errors import CampaignError
from campaign.views.model.progress import Happening
from campaign.views.model.run import RunView
from campaign.views.terminal.full_screen import FullScreen, rendered, size_of
from campaign.views.terminal.output import Screen
from campaign.views.terminal.progress import limit_words, new_lines, reading_words
from campaign.views.terminal.watch_frame import Scene, charts, frame, status_line
from campaign.views.text import clock
from monitors.gates import GATES

POLL_S = 0.1  # with a row every 0.25 s, this keeps a view well under 0.5 s behind
_REPLAY_FRAMES, _REPLAY_FRAME_S = 50, 0.05
_SILENCE_S = 2.0
_STATUS_INTERVAL_S = 5.0
_KEPT_CHART_ROWS = 16


class WatcherLeft(Exception):
    """The watcher has gone, or asked to."""


def choose_run(reference: str | None, runs_dir: Path) -> Path:
    """The folder to watch. With no reference, it is the run that is going, or else the latest."""
    if reference is not None:
        path = find_run(reference, runs_dir)
    elif folders := [run.folder for run in reversed(runs_in(runs_dir))]:
        path = next((folder for folder in folders if is_running(folder)), folders[0])
    else:
        raise CampaignError(
            f"there is no run to watch in {runs_dir}; start one with `campaign run ARM`, or pass --runs-dir"
        )
    if not path.is_dir():
        raise CampaignError(f"{path} is not a run's folder; unzip a bundle to watch it, or try `campaign show`")
    for name in (records.TRACE, records.ARM):
        if not (path / name).is_file() or (path / name).is_symlink():
            raise CampaignError(f"{path} holds no {name}, so it cannot be watched; try `campaign show`")
        if not os.access(path / name, os.R_OK):
            raise CampaignError(f"{path / name} is not yours to read; ask its owner")
    return path


def is_running(folder: Path) -> bool:
    return (folder / records.EVENTS).is_file() and state_of(folder) == "running"


def require_sealed(folder: Path) -> None:
    """Raises CampaignError, with the reason, if a run that has nothing more to show has no verdict."""
    if not folder.is_dir():
        raise CampaignError(f"{folder} was deleted or moved while it was being watched")
    if (folder / records.ASSESSMENT).is_file():
        return
    for name in (records.ARM, records.TRACE, records.EVENTS):
        if not (folder / name).is_file():
            raise CampaignError(f"{folder} has no verdict: its {name} was deleted or moved")
    raise CampaignError(f"{folder} was cut off before it had a verdict; `campaign recover` seals it")


def follow_run(folder: Path, screen: Screen) -> int:
    """Shows a run until it is over, or replays a finished one. Returns how many damaged rows were left out."""
    run = RunView.following(folder)
    if run.arm_fault:
        raise CampaignError(f"{folder / records.ARM} is damaged: {run.arm_fault}")
    if screen.is_terminal:
        _draw(run, screen)
    else:
        _print_lines(run, screen)
    return run.damaged_rows


def stream_rows(folder: Path, screen: Screen) -> int:
    """Prints every row of the trace, as it was written. Returns how many damaged ones were left out."""
    trace = Tail(LiveFolder(folder), records.TRACE)
    for is_live in _looks(folder, trace):
        for lines in trace.new_batches(_as_ascii):
            screen.write("".join(f"{line}\n" for line in lines))
            _pause(screen, is_live=False)
        _pause(screen, is_live=is_live)
    return trace.damaged_rows


def _as_ascii(line: bytes) -> str:
    """A row as ASCII, as ours are. A stranger's may hold control characters that JSON allows and a terminal obeys."""
    row, text = json_row(line), line.decode(errors="replace")
    return text if text.isascii() and text.isprintable() else json.dumps(row)


def _looks(folder: Path, trace: Tail) -> Iterator[bool]:
    """Whether the run is going, asked before each read, so that the last read misses nothing. The caller pauses."""
    is_live = True
    while is_live:
        is_live = is_running(folder) and (folder / records.TRACE).is_file()
        yield is_live
        if trace.has_shrunk:
            raise CampaignError(
                f"{folder / records.TRACE} was cut short while it was being watched; the run is damaged"
            )


def _pause(screen: Screen, *, is_live: bool) -> None:
    if screen.reader_has_left():
        raise WatcherLeft
    if is_live:
        time.sleep(POLL_S)


def _scenes(run: RunView) -> Iterator[tuple[Scene, list[str]]]:
    """The run at each look, with a line for each thing that has happened since the last."""
    rows, grew_at = 0, time.monotonic()
    for is_live in _looks(run.path, run.trace):
        lines = new_lines(run)
        if run.series.rows != rows:
            rows, grew_at = run.series.rows, time.monotonic()
        silent_s = int(time.monotonic() - grew_at)
        yield Scene(run, run.progress, is_live, silent_s=silent_s if silent_s >= _SILENCE_S else None), lines


def _print_lines(run: RunView, screen: Screen) -> None:
    progress = run.progress
    screen.line(f"{'watching' if is_running(run.path) else 'replaying'} {run.arm_name} in {run.path}")
    gates = [gate for gate in GATES.values() if gate.name in progress.limits]
    screen.line("; ".join(f"{gate.label} {limit_words(progress, gate)[0]}" for gate in gates) or "every gate is off")
    said_at = None
    for scene, lines in _scenes(run):
        is_status_due = said_at is None or (not lines and time.monotonic() - said_at >= _STATUS_INTERVAL_S)
        if scene.is_live and is_status_due:
            status = f"{clock(progress.elapsed_s)} {status_line(scene)}"
            lines.append("; ".join([status, *reading_words(progress.latest)]))
        for line in lines:
            screen.line(line)
            said_at = time.monotonic()
        _pause(screen, is_live=scene.is_live)


def _draw(run: RunView, screen: Screen) -> None:
    """Takes the full screen while the charts move. They are then printed, to stay in the scrollback."""
    with FullScreen(screen) as full:
        if is_running(run.path):
            _draw_live(run, screen, full)
        else:
            _replay(run, screen, full)
    if run.series.rows:
        columns, _ = size_of(screen)
        finished = Scene(run, run.progress, is_live=False)
        for line in [*charts(finished, (columns, _KEPT_CHART_ROWS), unicode=screen.draws_unicode), []]:
            screen.write(rendered(screen, line, columns) + "\n")


def _draw_live(run: RunView, screen: Screen, full: FullScreen) -> None:
    lines, laid_out_for = [], None
    for scene, _ in _scenes(run):
        if not scene.is_live:
            continue  # that was the last look
        size, progress = size_of(screen), scene.progress
        shown = (size, run.series.rows, scene.silent_s, progress.activity, progress.finished, progress.stop)
        if shown != laid_out_for:
            lines, laid_out_for = frame(scene, size, unicode=screen.draws_unicode), shown
        full.draw(lines, size)
        if b"q" in full.keys_within(POLL_S).lower() or screen.reader_has_left():
            raise WatcherLeft


def _replay(run: RunView, screen: Screen, full: FullScreen) -> None:
    """Plays a finished run through in a few seconds, unless a key is pressed."""
    ahead: deque[Happening] = deque()
    run.catch_up(ahead.append)
    progress = run.fresh_progress()
    for number in range(_REPLAY_FRAMES if run.series.rows else 0):  # counted, so that a slow host skips none
        replayed_s = number / _REPLAY_FRAMES * run.series.end_s
        while ahead and ahead[0].elapsed_s <= replayed_s:
            progress.note(ahead.popleft())
        scene, size = Scene(run, progress, is_live=False, replayed_s=replayed_s), size_of(screen)
        full.draw(frame(scene, size, unicode=screen.draws_unicode), size)
        if full.keys_within(_REPLAY_FRAME_S) or screen.reader_has_left():
            return
