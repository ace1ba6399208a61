"""What was measured of a clip's sound, in `sound.jsonl`. The flags are worked out from these figures."""

from typing import NamedTuple

from pydantic import Field

from campaign.evidence.base import Record

PURE_TONES = "pure_tones"  # the only measure of a clip that is tones and no speech


class Peak(NamedTuple):
    """A measure's worst value in a clip, and where that lies. Higher is always worse."""

    value: float
    start_s: float
    end_s: float


class SoundRow(Record, frozen=True):
    """A row of sound.jsonl: one clip."""

    request_id: str
    peaks: dict[str, Peak] = Field(
        description="By measure: its worst value, and the start and end of that place. One that cannot apply is absent."
    )
