"""How each of `[[neighbours]]` fared, and the stop for one that fell silent: both from the trace."""

from collections.abc import Iterable, Sequence
from statistics import median

from campaign.arms.neighbours import FrozenNeighbour
from campaign.assessment.model import NeighbourResult
from campaign.evidence.records import TraceRow
from monitors.gates import describe_silence


class NeighbourRecord:
    """One neighbour's answers until the teardown. `lost_at` is the first row in which it had been silent too long."""

    def __init__(self, neighbour: FrozenNeighbour, position: int) -> None:
        self.name, self.timeout_s, self._position = neighbour.name(position), neighbour.timeout_s, position
        self.lost_at: TraceRow | None = None
        self.longest_silence_s = 0.0
        self._latencies_ms: list[float] = []

    def add(self, row: TraceRow) -> None:
        for reading in (row.neighbours or ())[self._position : self._position + 1]:
            if reading.latency_ms is not None:
                self._latencies_ms.append(reading.latency_ms)
            self.longest_silence_s = max(self.longest_silence_s, reading.silent_s)
            if reading.silent_s > self.timeout_s and not self.lost_at:
                self.lost_at = row

    @property
    def message(self) -> str:
        return describe_silence(self.name, self.timeout_s)

    def result(self, *, was_asked_at_the_end: bool) -> NeighbourResult:
        latencies = self._latencies_ms
        return NeighbourResult(
            name=self.name,
            status="fail" if self.lost_at else "pass" if latencies and was_asked_at_the_end else "not_evaluated",
            timeout_s=self.timeout_s,
            first_latency_ms=latencies[0] if latencies else None,
            median_latency_ms=round(median(latencies), 2) if latencies else None,
            max_latency_ms=max(latencies, default=None),
            longest_silence_s=self.longest_silence_s,
        )


def follow_neighbours(neighbours: Sequence[FrozenNeighbour], rows: Iterable[TraceRow]) -> list[NeighbourRecord]:
    """Reads the trace, if there are any."""
    records = [NeighbourRecord(neighbour, position) for position, neighbour in enumerate(neighbours)]
    for row in rows if records else ():
        for record in records if row.phase != "teardown" else ():
            record.add(row)
    return records
