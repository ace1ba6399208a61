"""How far a run is through its load phases, whose lengths are known beforehand."""

from campaign.arms.load_plan import phases_of
from campaign.arms.measurement import Load


class LoadProgress:
    def __init__(self, load: Load) -> None:
        self._lengths_s = [load.warmup_s + phase.measured_s for phase in phases_of(load)]
        self.planned, self.total_s = len(self._lengths_s), sum(self._lengths_s)
        self.begun, self._since_s = 0, 0.0

    def begin(self, elapsed_s: float) -> None:
        self.begun, self._since_s = min(self.planned, self.begun + 1), elapsed_s

    def done_s(self, elapsed_s: float) -> float:
        """A phase that is waiting for its last answers counts as done, and no more."""
        if not self.begun:
            return 0
        *over, current = self._lengths_s[: self.begun]
        return sum(over) + min(current, max(0, elapsed_s - self._since_s))
