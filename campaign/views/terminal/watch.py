"""Following a run to its end: as charts on a terminal, as plain lines, or as the trace's own rows."""

import json
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from typing_extensions import TypedDict

from campaign.evidence import records
from campaign.views.model.follow import Happening, RunState, Tail
from campaign.views.model.series import Series
from campaign.views.terminal.output import Screen, clock
from campaign.views.terminal.progress import limit_words, lines_about, readings_in
from campaign.views.terminal.watch_frame import Scene, charts, frame, status
from campaign.views.terminal.watch_screen import FullScreen, rendered, size_of
from campaign.views.terminal.watch_source import POLL_S, is_running, looks, require_whole
from monitors.gates import GATES

_REPLAY_S, _REPLAY_FRAME_S = 3.0, 0.05
_SILENCE_S = 2.0
_STATUS_INTERVAL_S = 5.0
_KEPT_CHART_ROWS = 16


class Left(Exception):
    """The watcher has gone, or asked to."""


class _Text(TypedDict):
    text: str


class Watch:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.state = RunState(folder)
        lengths = [len(case["text"]) for case in Tail(folder / records.CORPUS, _Text).new_rows()]
        self._scene = Scene(folder.resolve().name, self.state, Series(), lengths, is_live=is_running(folder))

    def draw(self, screen: Screen) -> None:
        """Full screen while it moves. The finished charts are then printed, to stay in the scrollback."""
        with FullScreen(screen) as full:
            if self._scene.is_live:
                self._draw_live(screen, full)
            else:
                self._replay(screen, full)
        if self._scene.series.rows:
            columns, _ = size_of(screen)
            finished = replace(self._scene, is_live=False)
            for line in [*charts(finished, (columns, _KEPT_CHART_ROWS), unicode=screen.draws_unicode), []]:
                screen.write(rendered(screen, line, columns) + "\n")

    def print_lines(self, screen: Screen) -> None:
        state, said_at = self.state, None
        screen.line(f"{'watching' if self._scene.is_live else 'replaying'} {state.arm} in {self._folder}")
        limits = [f"{gate.label} {limit_words(state, gate)[0]}" for gate in GATES.values() if gate.name in state.limits]
        screen.line("; ".join(limits) or "every gate is off")
        for scene, happenings in self._scenes():
            lines = [line for kind, row in happenings for line in lines_about(state, kind, row)]
            is_due = said_at is None or (not lines and time.monotonic() - said_at >= _STATUS_INTERVAL_S)
            if scene.is_live and is_due:
                lines.append("; ".join([f"{clock(state.elapsed_s)} {status(scene)}", *readings_in(state.latest)]))
            for line in lines:
                screen.line(line)
                said_at = time.monotonic()
            _pause(screen, is_live=scene.is_live)

    def _scenes(self, *, charted: bool = False) -> Iterator[tuple[Scene, list[Happening]]]:
        latest, grew_at = self.state.latest, time.monotonic()
        for is_live in looks(self._folder):
            happenings = self.state.advance(self._scene.series.extend if charted else None)
            require_whole(self._folder, has_shrunk=self.state.trace.has_shrunk)
            if self.state.latest is not latest:
                latest, grew_at = self.state.latest, time.monotonic()
            silent_s = int(time.monotonic() - grew_at)
            yield (
                replace(self._scene, is_live=is_live, silent_s=silent_s if silent_s >= _SILENCE_S else None),
                happenings,
            )

    def _draw_live(self, screen: Screen, full: FullScreen) -> None:
        lines, laid_out_for = [], None
        for scene, happenings in self._scenes(charted=True):
            if not scene.is_live:
                return
            size = size_of(screen)
            if (facts := (size, scene.series.rows, scene.silent_s)) != laid_out_for or happenings:
                lines, laid_out_for = frame(scene, size, unicode=screen.draws_unicode), facts
            full.draw(lines, size)
            if b"q" in full.keys_within(POLL_S).lower() or screen.reader_has_left():
                raise Left

    def _replay(self, screen: Screen, full: FullScreen) -> None:
        series = self._scene.series
        ahead = self.state.advance(series.extend)[::-1]
        state, began_at = RunState(self._folder), time.monotonic()
        while series.rows and (share := (time.monotonic() - began_at) / _REPLAY_S) < 1:
            while ahead and ahead[-1][1]["elapsed_seconds"] <= share * series.end_s:
                state.note(*ahead.pop())
            scene, size = replace(self._scene, state=state, replayed_s=share * series.end_s), size_of(screen)
            full.draw(frame(scene, size, unicode=screen.draws_unicode), size)
            if full.keys_within(_REPLAY_FRAME_S) or screen.reader_has_left():
                return


def stream_rows(folder: Path, screen: Screen) -> int:
    """Every row from the first, as it was written. Returns how many damaged ones were left out."""
    trace = Tail(folder / records.TRACE)
    for is_live in looks(folder):
        for lines in trace.new_lines():
            screen.write("".join(f"{_as_ascii(line)}\n" for line in lines if trace.parsed([line])))
            _pause(screen, is_live=False)
        require_whole(folder, has_shrunk=trace.has_shrunk)
        _pause(screen, is_live=is_live)
    return trace.damaged_rows


def _as_ascii(line: bytes) -> str:
    """Our own rows are. A stranger's may hold control characters that JSON allows and a terminal obeys."""
    text = line.decode(errors="replace")
    return text if text.isascii() and text.isprintable() else json.dumps(json.loads(text))


def _pause(screen: Screen, *, is_live: bool) -> None:
    if screen.reader_has_left():
        raise Left
    if is_live:
        time.sleep(POLL_S)
