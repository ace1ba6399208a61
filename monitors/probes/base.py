"""What the guard needs from a system."""

from collections.abc import Collection
from typing import NamedTuple, Protocol

CGROUP_SWAP = "the cgroup's swap counter, as the host shows no swap"  # in `sources`


class HostReading(NamedTuple):
    """The host's gated figures. None is a figure that could not be read."""

    free_percentage: float | None = None
    swap_used_bytes: int | None = None
    pool_bytes: int = 0  # the smallest pool that the percentage may be of, and so the fastest to drain


class ServerReading(NamedTuple):
    """The memory of a set of processes. None is a figure that could not be read."""

    rss_bytes: int | None = None
    memory_bytes: int | None = None  # swapped pages included
    swap_bytes: int | None = None
    ceiling_bytes: int | None = None  # the most that memory_bytes could turn out to be
    swap_ceiling_bytes: int | None = None  # and likewise swap_bytes


class HostProbe(Protocol):
    """Reads the memory of the whole host."""

    def read(self) -> HostReading:
        """Reads the gated figures. It is called up to a thousand times a second."""

    def sources(self) -> dict[str, str]:
        """Where each figure comes from, by its name in the trace."""

    def swap_room_bytes(self) -> int | None:
        """How far swap could grow; None where only the disk bounds it."""

    def strain(self) -> dict[str, int | None]:
        """Figures that are read about once a second, by their names in the trace. Any may be left out."""

    def census(self) -> dict[str, int | None]:
        """Figures too dear for `strain`, read only at the baseline, a stop and the end. A stand-in may lack it."""

    def asleep_s(self) -> float:
        """A clock that advances only while the host sleeps."""

    def facts(self) -> dict[str, object]:
        """What a reader of the evidence should know about this host's memory."""


class ProcessTable(Protocol):
    """Finds and measures processes."""

    memory_source: str

    def host_id(self) -> str:
        """Names this machine, across boots."""

    def boot_id(self) -> str:
        """Names this boot. Pids and start times mean something only while it stays the same."""

    def started(self, pid: int) -> int | None:
        """When a live process began, in the system's own ticks; None once it has exited."""

    def descendants(self, roots: Collection[int], spared: Collection[int], *, is_ours: bool = True) -> set[int]:
        """Everything below the roots, but not the spared processes or what is below them.

        A tree that `is_ours` has a session to itself, so its orphans may be found by their group or session.
        """

    def may_have_grown(self) -> bool:
        """Whether a process may have been created since the last call."""

    def adopt_orphans(self) -> bool:
        """Make double-forked descendants this process's children, where the system can."""

    def measure(
        self, pids: Collection[int], limit_bytes: float | None, swap_limit_bytes: float | None = None
    ) -> ServerReading:
        """Reads these processes' memory. Near either limit, the figure is made exact sooner."""

    def private_bytes(self, pids: Collection[int]) -> int | None:
        """These processes' part of the host's `anonymous_bytes`, at most; None if any of them will not say."""

    def bytes_filled_by_children(self) -> int | None:
        """The most memory that this process's reaped descendants can have filled, by writes or by page faults."""

    def bytes_read(self, pids: Collection[int]) -> int | None:
        """All that these processes have read, from files or otherwise; None if any of them will not say."""

    def sharpen(self, since: float) -> bool:
        """Whether the last measure was close to exact as of `since`. If not, a later one will be."""
