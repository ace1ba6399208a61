"""How long the commands take, and how that grows with the evidence."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import NamedTuple

from harness import campaign, finish, program, run_file, subfolder, wait_for, write_arm
from report import against, spread, table

from monitors.sizes import MIB

SIZES = ((60, 10_000, 1), (300, 50_000, 1), (600, 100_000, 1), (600, 100_000, 10))  # cases, rows, seconds of audio


class Timing(NamedTuple):
    wall_s: float
    peak_bytes: int

    def __str__(self) -> str:
        return f"{self.wall_s:.2f} s, {self.peak_bytes / MIB:.0f} MiB"


def _time(folder: Path, command: str, *arguments: object, meanwhile: Callable[[], None] = lambda: None) -> Timing:
    began = time.monotonic()
    with campaign(folder, command, *arguments) as process:
        meanwhile()
        peak_bytes = finish(process)
    return Timing(time.monotonic() - began, peak_bytes)


def commands(folder: Path) -> str:
    arm = write_arm(folder, program("tone_server", "{port}", 5, 0))
    runs_s = [_time(folder, "run", arm).wall_s for _ in range(5)]
    helps_ms = [1000 * _time(folder, "--help").wall_s for _ in range(20)]
    return table(
        "From starting the process to its exit; default gates, on the host",
        ("Command", "Trials", "Median (range)"),
        [
            ("`campaign run`: 60 cases, each answered at once with 5 s of audio", 5, f"{spread(runs_s, 2)} s"),
            ("`campaign --help`", 20, f"{spread(helps_ms, 0)} ms"),
        ],
        f"{against('3 s for the run', met=median(runs_s) <= 3)}"
        f" {against('200 ms for the help', met=median(helps_ms) <= 200)}",
    )


def scale(folder: Path) -> str:
    return table(
        "Time and peak resident memory, one trial each; default gates, on the host",
        ("Cases", "Trace rows", "Audio a case", "`run`", "`show`", "`verify`"),
        [
            (cases, f"{rows:,}", f"{audio_s} s", *_time_all(subfolder(folder), cases, rows, audio_s))
            for cases, rows, audio_s in SIZES
        ],
    )


def _time_all(folder: Path, cases: int, rows: int, audio_s: int) -> list[Timing]:
    def lengthen_trace() -> None:
        """The guard would need hours to write this many rows, so copies of its first are added during start-up."""
        with wait_for(lambda: run_file(folder, "resource-trace.jsonl")).open("a+b", buffering=0) as trace:
            trace.seek(0)
            row = trace.readline()
            for _ in range(rows // 1000):
                trace.write(row * 1000)
        (folder / "lengthened").touch()

    arm = write_arm(folder, program("tone_server", "{port}", audio_s, 0, folder / "lengthened"), cases=cases)
    timings = [_time(folder, "run", arm, meanwhile=lengthen_trace)]
    timings += [_time(folder, command, "latest") for command in ("show", "verify")]
    shutil.rmtree(folder)
    return timings
