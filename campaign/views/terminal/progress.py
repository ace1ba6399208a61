"""A run as it goes: a live panel on a terminal, plain lines in a pipe.

It has a thread of its own, so that a reader who stops reading cannot stall the heartbeat.
"""

import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from campaign.views.model.follow import Row, RunState
from campaign.views.terminal.output import Screen, Span, clock, printable
from monitors.gates import GATES, GPU, Gate

_REFRESH_S = 0.25
_BAR_CELLS = 24
_PATIENCE_S = 2.0


class Progress:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._over = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, folder: Path) -> None:
        follow = self._draw_panel if self._screen.is_terminal else self._print_lines
        self._thread = threading.Thread(target=follow, args=(RunState(folder), folder), daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._over.set()
        if self._thread:
            self._thread.join(_PATIENCE_S)

    def _frames(self) -> Iterator[None]:
        while not self._over.is_set():
            yield
            self._over.wait(_REFRESH_S)
        yield

    def _print_lines(self, state: RunState, folder: Path) -> None:
        self._screen.line(f"running {state.arm} in {folder}")
        for _ in self._frames():
            for kind, row in state.advance():
                for line in lines_about(state, kind, row):
                    self._screen.line(line)

    def _draw_panel(self, state: RunState, _: Path) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        console = Console(file=cast(IO[str], self._screen))
        with Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        ) as live:
            for _frame in self._frames():
                state.advance()
                live.update(Text.assemble(*self._panel(state), no_wrap=True, overflow="crop"), refresh=True)

    def _panel(self, state: RunState) -> Iterator[Span]:
        yield printable(state.arm), "bold"
        yield f"  {clock(state.elapsed_s)}  {printable(state.activity)}\n", ""
        yield from self._bar("cases", state.finished / state.expected, "cyan")
        yield f"{state.finished} of {state.expected}", ""
        yield f", {state.failed} failed" if state.failed else "", "red"
        if (load := state.load).planned:
            yield "\n", ""
            yield from self._bar("load", load.done_s(state.elapsed_s) / load.total_s, "cyan")
            yield f"{clock(load.done_s(state.elapsed_s))} of {clock(load.total_s)}", ""
        for name, gate in GATES.items():
            reading, limit = state.latest.get(gate.figure), state.limits.get(name)
            if gate is GPU and reading is None and limit is None:
                continue
            used = 0 if name in state.cannot_fire else share_used(gate, reading, limit)
            yield "\n", ""
            yield from self._bar(gate.label, used, colour_of(used))
            yield f"{'-' if reading is None else gate.show(reading):<11}", ""
            yield limit_words(state, gate)

    def _bar(self, label: str, share: float, colour: str) -> list[Span]:
        cells = bar(share, _BAR_CELLS, colour, unicode=self._screen.draws_unicode)
        return [(f"{label:<15}", ""), *cells, ("  ", "")]


def bar(share: float, cells: int, colour: str, *, unicode: bool) -> list[Span]:
    full, empty = ("\u2501", "\u2500") if unicode else ("#", "-")
    filled = round(cells * min(1, max(0, share)))
    return [(full * filled, colour), (empty * (cells - filled), "dim")]


def share_used(gate: Gate, reading: float | None, limit: float | None) -> float:
    if reading is None or limit is None:
        return 0
    used, room = (100 - reading, 100 - limit) if gate.is_floor else (reading, limit)
    return used / room if room else 1


def colour_of(used: float) -> str:
    return "green" if used < 0.7 else "yellow" if used < 0.9 else "red"


def limit_words(state: RunState, gate: Gate) -> Span:
    if gate.name in state.cannot_fire:
        return "not_applicable on this host", "yellow"
    limit, side = state.limits.get(gate.name), "below" if gate.is_floor else "above"
    return "no limit" if limit is None else f"stops {side} {gate.show(limit)}", "dim"


def lines_about(state: RunState, kind: str, row: Row) -> Iterator[str]:
    if kind == "baseline":
        for name, why in state.cannot_fire.items():
            yield f"the {GATES[name].label} gate is not_applicable: {why}"
    elif kind == "server_ready":
        yield "the server was ready" + (f" after {row['ready_s']:.1f} s" if "ready_s" in row else "")
    elif kind == "load_phase":
        yield f"under load: {row.get('name')}"
    elif kind in ("setup", "probe"):
        yield "sending the setup requests" if kind == "setup" else "sending the streaming probe"
    elif kind == "stopping":
        yield "stopping the server" + (f": {row['reason']}" if row.get("reason") else "")
    elif kind == "case":
        place = f"{row['number']}/{state.expected} {row['case_id']}" if "number" in row else "cold request"
        result = row["failure"]["kind"] if row["failure"] else "ok"
        took = f" in {row['total_s']:.2f} s" if "total_s" in row else ""
        yield ", ".join([f"{place}: {result}{took}", *_playback_in(row), *readings_in(row)])


def _playback_in(row: Row) -> Iterator[str]:
    if row.get("pieces", 0) > 1 and "audible_ttfa_ms" in row:
        yield f"first sound at {row['audible_ttfa_ms']:.0f} ms"
    if row.get("stall_at_ttfa_ms"):
        yield f"stalled for {max(1, row['stall_at_ttfa_ms']):.0f} ms"


def readings_in(row: Row) -> list[str]:
    return [f"{g.label} {g.show(row[g.figure])}" for g in GATES.values() if row.get(g.figure) is not None]
