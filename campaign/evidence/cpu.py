"""Who used the processor while a request, or a load phase, was timed."""

from campaign.evidence.base import Record


class CpuUse(Record, frozen=True):
    """Seconds over one stretch of time. Null is a figure that could not be read."""

    wall_s: float
    server_s: float | None
    others_s: float | None
