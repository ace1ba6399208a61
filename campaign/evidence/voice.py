"""What `transcribe` measures of the voice in a clip. It holds distances, and no trait of a reference's speaker."""

from pydantic import Field

from campaign.evidence.base import Record


class OddStretch(Record, frozen=True):
    """The part of a clip that sounds least like the main speaker of the cases that ask for its voice."""

    start_s: float
    end_s: float
    is_whole: bool
    speech_s: float  # in the whole clip
    distance: float
    deviations: float | None  # from that speaker's other stretches. Null where there are too few
    clip_distance: float  # of all the clip's speech


class ClipVoice(Record, frozen=True):
    """A clip that holds enough speech to tell a speaker by."""

    odd: OddStretch = Field(description="Its `start_s` and `end_s`, `distance` and `deviations`.")
    peers: int = Field(description="The other clips that ask for this voice, and were set beside it.")
    reference_clips: int = Field(
        description="The recordings that say who should speak, whether or not they were found."
    )
    reference_distance: float | None = Field(description="From them to the main speaker of this voice.")
    naturalness: float | None = Field(description="For up to 60 cases, spread evenly over the corpus.")


class VoiceMethod(Record, frozen=True):
    """How a transcription measured its clips' voices."""

    version: int
    naturalness_model: str
    references: list[str]  # the hashes of the recordings that were found
