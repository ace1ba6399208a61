"""The figures of one answer, under their names in cases.jsonl."""

from typing import Any

from campaign.speech.clock import Chunk, cost_growth, pieces_of, play
from campaign.speech.exchange import Codes, Exchange
from campaign.speech.judge import Audio, Judgement


def figures_of(exchange: Exchange, judgement: Judgement[Audio], *, waited_ms: float = 0) -> dict[str, Any]:
    """The timings and lengths of an answer that came whole. `waited_ms` lay before time zero, and is counted in."""
    if exchange.failure or exchange.total_s is None:
        return {}
    total_s = exchange.total_s + waited_ms / 1000
    figures: dict[str, Any] = {"total_s": total_s}
    if exchange.last_word_ms is not None:
        figures["last_word_ms"] = exchange.last_word_ms + waited_ms
    if exchange.codes and not judgement.failure:
        figures |= _codec_figures(exchange.codes, total_s)
    if (audio := judgement.audio) is None:
        return figures
    figures |= {"audio_s": audio.seconds, "rtf": total_s / audio.seconds}
    figures |= {"sample_rate": audio.sample_rate, "sample_rate_source": judgement.rate_source}
    if audio.onset_sample is not None:
        figures["leading_silence_ms"] = 1000 * audio.onset_sample / audio.sample_rate
    if judgement.chunks:
        chunks = [Chunk(t_ms + waited_ms, samples) for t_ms, samples in judgement.chunks]
        playout, pieces = play(chunks, audio.sample_rate, audio.onset_sample), pieces_of(chunks)
        was_whole = judgement.framing == "content-length" and not playout.stall_count
        growth = None if was_whole else cost_growth(pieces)
        figures |= playout._asdict()
        figures["pieces"] = 1 if was_whole else len(pieces)
        if growth:
            figures |= growth._asdict()
    return figures


def _codec_figures(codes: Codes, total_s: float) -> dict[str, Any]:
    if not (codes.decodes and codes.frame_rate_hz):
        return {}
    token_audio_s = codes.frames / codes.frame_rate_hz
    return {
        "first_arrival_ms": codes.decodes[0].arrival_ms,
        "decode_ms_total": sum(step.decode_ms or 0 for step in codes.decodes) if codes.is_decoded else None,
        "total_frames": codes.frames,
        "token_audio_s": token_audio_s,
        "token_rtf": total_s / token_audio_s,
    }


def timeline_of(exchange: Exchange, judgement: Judgement[Audio]) -> dict[str, Any]:
    """The chunks of an answer: the part of its row that grows with the audio."""
    if exchange.codes and not exchange.codes.is_decoded:
        arrivals = [{"arrival_ms": step.arrival_ms, "frames": step.frames} for step in exchange.codes.decodes]
        return {"chunks": None, "token_chunks": arrivals}
    chunks = exchange.codes.decodes if exchange.codes and judgement.chunks else judgement.chunks
    return {"chunks": [chunk._asdict() for chunk in chunks] if chunks else None}
