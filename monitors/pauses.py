"""Noticing that this process was not running, so that a time measured across the pause is never taken as real."""

import asyncio
import signal
import time
from collections.abc import Callable

from monitors.link import SILENCE_LIMIT_S

_FINE_TICK_S, _COARSE_TICK_S = 0.02, 0.25
_LONGEST_HARMLESS_GAP_S = 0.05  # some shells send SIGCONT on `fg`, with no pause before it


def is_pause(gap_s: float, *, ended_by_sigcont: bool) -> bool:
    return gap_s > (_LONGEST_HARMLESS_GAP_S if ended_by_sigcont else SILENCE_LIMIT_S)


class PauseWatch:
    def __init__(self, on_pause: Callable[[float], None], *, timing: bool) -> None:
        """Without `timing`, only a pause as long as a freeze matters."""
        self.longest_gap_s = 0.0
        self._on_pause = on_pause
        self._tick_s = _FINE_TICK_S if timing else _COARSE_TICK_S
        self._ran_at = time.monotonic()
        self._stopped_s = 0.0
        if timing:
            signal.signal(signal.SIGCONT, self._note_sigcont)
        self._tick()

    def _note_sigcont(self, *_: object) -> None:
        self._stopped_s = max(self._stopped_s, time.monotonic() - self._ran_at)

    def _tick(self) -> None:
        self.check()
        self._timer = asyncio.get_running_loop().call_later(self._tick_s, self._tick)

    def check(self) -> None:
        now = time.monotonic()
        gap_s, self._ran_at = now - self._ran_at, now
        self.longest_gap_s = max(self.longest_gap_s, gap_s, self._stopped_s)
        if is_pause(self._stopped_s, ended_by_sigcont=True) or is_pause(gap_s, ended_by_sigcont=False):
            self._on_pause(max(gap_s, self._stopped_s))

    def close(self) -> None:
        self._timer.cancel()
