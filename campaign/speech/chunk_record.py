"""Recomputing the figures of a stored chunk timeline: ours, vLLM-Omni's client's, or pairs of time and samples."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from campaign.speech.clock import Chunk, cost_growth, pieces_of, play

Rate = Annotated[float, Field(ge=1, le=10_000_000)]
Amount = Annotated[float, Field(ge=0, le=1e15)]

_LABELS = ("name", "request_id", "case_id")


def _as_object(chunk: Any) -> Any:
    return dict(zip(Chunk._fields, chunk, strict=True)) if isinstance(chunk, list) and len(chunk) == 2 else chunk


class _Stored(BaseModel, frozen=True, allow_inf_nan=False, extra="allow"):
    pass


class _StoredChunk(_Stored, frozen=True):
    t_ms: Amount
    samples: int = Field(ge=0, le=2**40)
    arrival_ms: Amount | None = None
    frames: int | None = Field(None, ge=0)
    decode_ms: Amount | None = None


class _Start(_Stored, frozen=True):
    sample_rate: Rate | None = None


class ChunkRecord(_Stored, frozen=True):
    chunks: list[Annotated[_StoredChunk, BeforeValidator(_as_object)]]
    sample_rate: Rate | None = None
    codec_start: _Start = _Start()
    total_s: Amount | None = None
    tail_audio_s: Amount | None = None  # some clients leave their last audio out of the chunks
    leading_silence_ms: Amount | None = None

    @model_validator(mode="after")
    def _can_be_played(self) -> Self:
        if not any(chunk.samples for chunk in self.chunks):
            raise ValueError("no chunk holds any samples")
        for number, (earlier, later) in enumerate(zip(self.chunks, self.chunks[1:], strict=False), 1):
            if later.t_ms < earlier.t_ms:
                raise ValueError(f"chunk {number} has an earlier t_ms than the one before it")
        return self

    @property
    def stated_rate(self) -> float | None:
        return self.sample_rate or self.codec_start.sample_rate

    def figures(self, rate: float) -> dict[str, Any]:
        """Recomputes the figures from the chunks. Only `total_s` and the leading silence are taken as stored."""
        chunks = [Chunk(chunk.t_ms, chunk.samples) for chunk in self.chunks if chunk.samples]
        onset = None if self.leading_silence_ms is None else round(self.leading_silence_ms * rate / 1000)
        audio_s = sum(chunk.samples for chunk in chunks) / rate + (self.tail_audio_s or 0)
        growth = cost_growth(pieces_of(chunks))
        return {
            **{key: value for key in _LABELS if isinstance(value := (self.model_extra or {}).get(key), str)},
            **play(chunks, rate, onset)._asdict(),
            **(growth._asdict() if growth else {"cost_growth": None, "cost_rises": None}),
            "leading_silence_ms": self.leading_silence_ms,
            "audio_s": audio_s,
            "total_s": self.total_s,
            "rtf": None if self.total_s is None else self.total_s / audio_s,
            "total_frames": self._total("frames"),
            "decode_ms_total": self._total("decode_ms"),
            "first_arrival_ms": self.chunks[0].arrival_ms,
        }

    def _total(self, key: str) -> Any:
        values = [getattr(chunk, key) for chunk in self.chunks]
        return None if None in values else sum(values)
