"""Who used the processor while a request, or a load phase, was timed."""

from typing import Literal

from pydantic import Field

from campaign.evidence.base import Record

ServerPlace = Literal["ours", "outside", "remote"]  # in our process tree, elsewhere on this host, or on another


class QuotaUse(Record, frozen=True):
    """A cgroup's CPU quota, which the server shares with whatever else is in that cgroup."""

    cores: float = Field(gt=0)
    others_s: float


class ReferenceWork(Record, frozen=True):
    """How long a fixed piece of work took just after a case. Only times of one method can be compared."""

    method: str
    cpu_ms: float = Field(ge=0)


class CpuUse(Record, frozen=True):
    """Seconds of CPU since the reading before, so a run's rows follow one another with no gap. Null was not read.

    `others_s` is a remainder of counters that move in ticks. It is kept as it came, even a little below zero, so that
    the errors cancel in a sum.
    """

    wall_s: float = Field(ge=0, description="The time since the reading before.")
    cores: int = Field(gt=0, description="Those that the server may run on.")
    server: ServerPlace = Field("ours", description="`ours`, `outside` our process tree on this host, or `remote`.")
    server_s: float | None = Field(
        description=(
            "CPU seconds of its processes. Null where they are out of sight, and may then be part of `others_s`."
        )
    )
    others_s: float | None = Field(
        description="Of other programs, on those cores. It is a remainder, so it can be a little below zero."
    )
    own_s: float = Field(0, description="Of the supervisor, the guard and the codec decoder, on those cores.")
    stolen_s: float = Field(0, description="Taken from those cores by a hypervisor.")
    server_waited_s: float | None = Field(None, description="How long the server's threads were ready and had no core.")
    quota: QuotaUse | None = Field(None, description="The `cores` of a cgroup's quota, and the `others_s` inside it.")
    error_s: float = Field(0, ge=0, description="How far off `others_s` may be, here or summed over neighbouring rows.")
    reference_work: ReferenceWork | None = None  # after some cases, unless the server is remote
