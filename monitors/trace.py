"""Which samples become rows: a few a second, and never without the extremes."""

from datetime import UTC, datetime
from typing import NamedTuple

from monitors.gates import Sample
from monitors.link import Message

FORMAT_VERSION = 2  # in format 1 the server's memory left out its swapped pages, and its own swap was not gated
ROW_INTERVAL_S = 0.25

_EXTREMES = [  # a figure's place in Sample, and which way is further
    (Sample._fields.index(figure), direction)
    for figure, direction in (
        ("free_percentage", -1),
        ("swap_used_bytes", -1),
        ("swap_used_bytes", 1),
        ("swap_rise_bytes", 1),
        ("rss_bytes", 1),
        ("server_memory_bytes", 1),
        ("server_swap_bytes", 1),
        ("gpu_memory_bytes", 1),
        ("gap_ms", 1),
        ("memory_stall_percent", 1),
    )
]


def timestamp(wall_s: float) -> str:
    return datetime.fromtimestamp(wall_s, UTC).isoformat(timespec="microseconds")


class Moment(NamedTuple):
    """A sample, with when it was taken."""

    elapsed_s: float
    wall_s: float
    sample: Sample
    mark: Message  # what the owner was doing: phase, request_id, case_id
    gpu_source: str | None = None

    def row(self) -> Message:
        """The sample as a row of the trace."""
        row = {"at": timestamp(self.wall_s), "elapsed_seconds": round(self.elapsed_s, 6)}
        gpu = {"gpu_memory_source": self.gpu_source} if self.gpu_source else {}
        return row | self.sample._asdict() | gpu | self.mark


class Thinner:
    """Picks the samples to write: one in each interval, and those that set a new extreme."""

    def __init__(self) -> None:
        self._records = [float("-inf")] * len(_EXTREMES)
        self._holders: dict[int, Moment] = {}  # unwritten samples that hold a record
        self._due_s = 0.0

    def offer(self, moment: Moment, *, keep: bool = False) -> list[Moment]:
        """Takes a sample, and returns those to write now, oldest first. `keep` has this one written at once."""
        for slot, (place, direction) in enumerate(_EXTREMES):
            reading = moment.sample[place]
            if reading is not None and reading * direction > self._records[slot]:
                self._records[slot] = reading * direction
                self._holders[slot] = moment
        if not keep and moment.elapsed_s < self._due_s:
            return []
        chosen = {held.elapsed_s: held for held in (*self._holders.values(), moment)}
        self._holders = {}
        self._due_s = moment.elapsed_s + ROW_INTERVAL_S
        return [chosen[elapsed_s] for elapsed_s in sorted(chosen)]
