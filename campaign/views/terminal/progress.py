"""A run as it goes: a live panel on a terminal, plain lines in a pipe."""

import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from campaign.views.model.progress import (
    UNLOGGED_PHASES,
    CaseEnded,
    Happening,
    RunEvent,
    RunProgress,
    TraceReading,
    figure_in,
)
from campaign.views.model.run import RunView
from campaign.views.terminal.output import Screen, Span
from campaign.views.text import amount, clock, printable
from monitors.gates import GATES, GPU, SERVER, Gate

_REFRESH_S = 0.25
_BAR_CELLS = 24
_PATIENCE_S = 2.0


class ProgressDisplay:
    """Shows a run from a thread of its own, so that a reader who stops reading cannot stall the heartbeat."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._over = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, folder: Path) -> None:
        """Returns at once: even the corpus is read in the thread."""
        follow = self._draw_panel if self._screen.is_terminal else self._print_lines
        self._thread = threading.Thread(target=lambda: follow(RunView.following(folder)), daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._over.set()
        if self._thread:
            self._thread.join(_PATIENCE_S)

    def _frames(self) -> Iterator[None]:
        """Yields at each refresh, and once more when the run is over."""
        while not self._over.is_set():
            yield
            self._over.wait(_REFRESH_S)
        yield

    def _print_lines(self, run: RunView) -> None:
        self._screen.line(f"running {run.arm_name} in {run.path}")
        for _ in self._frames():
            for line in new_lines(run):
                self._screen.line(line)

    def _draw_panel(self, run: RunView) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        console = Console(file=cast(IO[str], self._screen))
        with Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        ) as live:
            for _ in self._frames():
                run.catch_up()
                live.update(Text.assemble(*self.panel(run), no_wrap=True, overflow="crop"), refresh=True)

    def panel(self, run: RunView) -> Iterator[Span]:
        progress, load = run.progress, run.progress.load
        yield printable(run.arm_name), "bold"
        yield f"  {clock(progress.elapsed_s)}  {printable(progress.activity)}", ""
        if progress.expected:
            yield from self._bar_line("cases", progress.finished / progress.expected, "cyan")
            yield from case_counts(progress)
        if load.planned:
            done_s = load.done_s(progress.elapsed_s)
            yield from self._bar_line("load", done_s / load.total_s, "cyan")
            yield f"{clock(done_s)} of {clock(load.total_s)}", ""
        for gate in GATES.values():
            reading = figure_in(progress.latest, gate)
            if gate is GPU and reading is None and gate.name not in progress.limits:
                continue
            used = _share_used(gate, reading, progress.live_limit(gate))
            yield from self._bar_line(gate.label, used, _colour_of(used))
            yield f"{amount(reading, gate):<11}", ""
            yield limit_words(progress, gate)
        if progress.neighbours:
            yield f"\n{'neighbours':<15}{', '.join(progress.neighbours.values())}", ""

    def _bar_line(self, label: str, share: float, colour: str) -> list[Span]:
        cells = bar(share, _BAR_CELLS, colour, unicode=self._screen.draws_unicode)
        return [(f"\n{label:<15}", ""), *cells, ("  ", "")]


def bar(share: float, cells: int, colour: str, *, unicode: bool) -> list[Span]:
    """A progress bar of so many cells, filled to `share`."""
    full, empty = ("\u2501", "\u2500") if unicode else ("#", "-")
    filled = round(cells * min(1, max(0, share)))
    return [(full * filled, colour), (empty * (cells - filled), "dim")]


def case_counts(progress: RunProgress) -> list[Span]:
    """Like `12 of 60, 1 failed`."""
    failed = f", {progress.failed} failed" if progress.failed else ""
    return [(f"{progress.finished} of {progress.expected}", ""), (failed, "red")]


def _share_used(gate: Gate, reading: float | None, limit: float | None) -> float:
    if reading is None or limit is None:
        return 0
    used, room = (100 - reading, 100 - limit) if gate.is_floor else (reading, limit)
    return used / room if room else 1


def _colour_of(share_used: float) -> str:
    if share_used < 0.7:
        return "green"
    return "yellow" if share_used < 0.9 else "red"


def limit_words(progress: RunProgress, gate: Gate) -> Span:
    """Where the gate stops the run, or why it does not."""
    if gate.name in progress.cannot_fire:
        return "not_applicable on this host", "yellow"
    limit = progress.limits.get(gate.name)
    if limit is None:
        return "no limit", "dim"
    return f"stops {'below' if gate.is_floor else 'above'} {gate.show(limit)}", "dim"


def new_lines(run: RunView) -> list[str]:
    """Catches up with the run, and says what happened since the last look."""
    happenings: list[Happening] = []
    run.catch_up(happenings.append)
    return [line for happening in happenings for line in _lines_about(run.progress, happening)]


def _lines_about(progress: RunProgress, happening: Happening) -> Iterator[str]:
    if isinstance(happening, CaseEnded):
        yield _case_line(progress, happening)
    elif happening.event == "baseline":
        for gate in GATES.values():
            if gate.name in progress.cannot_fire:
                yield f"the {gate.label} gate is not_applicable: {progress.cannot_fire[gate.name]}"
    elif happening.event == "follow" and happening.processes:
        yield f"measuring {happening.message}"
    elif happening.event == "follow" and happening.elapsed_s > progress.ready_at_s:  # `check` warns of earlier ones
        yield f"the server is not measured, as {happening.message}"
    elif happening.event == "server_ready":
        yield "the server was ready" + ("" if happening.ready_s is None else f" after {happening.ready_s:.1f} s")
    elif happening.event == "server_loading":
        yield "the server answers 503, as when its model loads; waiting for it"
    elif happening.event == "trial":
        yield f"trial: {happening.name}"
    elif happening.event == "load_phase":
        yield f"under load: {happening.name}"
    elif happening.event == "size_probe":
        yield f"trying {happening.name}"
    elif happening.event in UNLOGGED_PHASES:
        yield f"sending {UNLOGGED_PHASES[happening.event]}"
    else:
        yield from _stop_lines(progress, happening)


def _stop_lines(progress: RunProgress, event: RunEvent) -> Iterator[str]:
    """Why the server is stopped. A starved supervisor knows only that it was paused, so its reason gives way."""
    if progress.stop and progress.stop.cause == "starved":
        if event is progress.stop:
            yield f"{progress.stopping}: {event.message or 'the host ran out of memory'}"
    elif event.event == "stopping":
        yield progress.stopping + (f": {event.reason}" if event.reason else "")


def _case_line(progress: RunProgress, ended: CaseEnded) -> str:
    case = ended.case
    place = "cold request" if ended.number is None else f"{ended.number}/{progress.expected} {case.case_id}"
    result = case.failure.kind if case.failure else "ok"
    took = "" if case.total_s is None else f" in {case.total_s:.2f} s"
    parts = [f"{place}: {result}{took}"]
    if (case.pieces or 0) > 1 and case.audible_ttfa_ms is not None:
        parts.append(f"first sound at {case.audible_ttfa_ms:.0f} ms")
    if case.stall_at_ttfa_ms:
        parts.append(f"stalled for {max(1, case.stall_at_ttfa_ms):.0f} ms")
    return ", ".join([*parts, *reading_words(ended.reading, server_memory_bytes=case.server_memory_bytes)])


def reading_words(reading: TraceReading | None, *, server_memory_bytes: float | None = None) -> list[str]:
    """Each gate's figure, if it was read. A case has a figure of its own for the server's memory, which is closer."""
    figures = {gate: figure_in(reading, gate) for gate in GATES.values()}
    if server_memory_bytes is not None:
        figures[SERVER] = server_memory_bytes
    return [f"{gate.label} {gate.show(figure)}" for gate, figure in figures.items() if figure is not None]
