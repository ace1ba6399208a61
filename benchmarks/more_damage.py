"""More faults of sound and voice, after the bugs of speech servers. They were written without sight of the checks."""

import io
import wave

import numpy as np
import soxr
from damage import (
    HOP,
    RATE,
    Damaged,
    Fault,
    Samples,
    Source,
    at_level,
    gain,
    joined,
    pause_around,
    quietest,
    replaced,
    rms,
    same_moment,
    spectra,
    speech_bounds,
)
from numpy.typing import NDArray


def spliced(clip: Samples, stretch: tuple[int, int], middle: Samples) -> Damaged:
    """With hard joins, as in a stream."""
    start, end = stretch[0], stretch[0] + len(middle)
    return Damaged(np.concatenate([clip[:start], middle, clip[stretch[1] :]]), [(start, end)], [start, end])


def chunks(clip: Samples, length: int) -> list[Samples]:
    return [clip[at : at + length] for at in range(0, len(clip), length)]


def fullest(clip: Samples, length: int) -> Samples:
    return max((clip[at : at + length] for at in range(0, len(clip) - length, 10 * HOP)), key=rms)


def from_spectra(frames: NDArray[np.complex128], hop: int) -> Samples:
    """The inverse of `spectra`."""
    window = np.hanning(size := 2 * (frames.shape[1] - 1))
    result = np.zeros(len(frames) * hop + size)
    for number, frame in enumerate(np.fft.irfft(frames) * window):
        result[number * hop : number * hop + size] += frame
    return result[size // 2 : -size // 2] * hop / (window**2).sum()


def swapped_chunks(source: Source) -> Damaged:
    """Two chunks arrive in the wrong order."""
    start, end = source.stretch(0.7, 1.2)
    damaged = spliced(source.clip, (start, end), np.roll(source.clip[start:end], (end - start) // 2))
    return damaged._replace(moments=[start, (start + end) // 2, end])


def skipped_chunk(source: Source) -> Damaged:
    """A chunk is never sent, and the rest closes up."""
    return spliced(source.clip, source.stretch(0.3, 0.55), np.zeros(0))


def stale_buffer(source: Source) -> Damaged:
    """A chunk still holds the audio of an earlier request."""
    start, end = source.stretch(0.4, 0.9)
    return spliced(source.clip, (start, end), fullest(source.other_text, end - start))


def underruns(source: Source) -> Damaged:
    """Small chunks come late for a while, and silence fills each wait. No speech is lost."""
    start, end = source.stretch(1, 1.8)
    first, *rest = chunks(source.clip[start:end], source.samples(0.12, 0.25))
    late = [np.pad(chunk, (source.samples(0.05, 0.14), 0)) for chunk in rest]
    return spliced(source.clip, (start + len(first), end), np.concatenate(late))


def chunk_rate(source: Source) -> Damaged:
    """One part skips the resampler."""
    start, end = source.stretch(0.9, 1.6)
    rate = float(source.random.choice([16_000, 32_000, 44_100]))
    return spliced(source.clip, (start, end), soxr.resample(source.clip[start:end], RATE, rate))


def crosstalk(source: Source) -> Damaged:
    """Another request of the batch is heard at the same time."""
    clip, (start, end) = source.clip, source.stretch(1, 2)
    other = at_level(fullest(source.other_text, end - start), rms(clip[start:end]) * gain(source.between(-7, -1)))
    return replaced(clip, (start, end), clip + np.pad(other, (start, len(clip) - end)))


def wrapped(source: Source) -> Damaged:
    """The loudest samples of a stretch overflow 16 bits, and come back with the other sign."""
    start, end = source.stretch(0.6, 1.5)
    limit = np.percentile(abs(source.clip[start:end]), source.between(98, 99.5))
    over = start + np.flatnonzero(abs(source.clip[start:end]) > limit)
    clip = source.clip.copy()
    clip[over] -= 2 * limit * np.sign(clip[over])
    return Damaged(clip, [(int(over[0]), int(over[-1]))], over.tolist())


def aliased(source: Source) -> Damaged:
    """A stretch is resampled down and up by the nearest sample, with no filter."""
    step = int(source.random.integers(5, 8))
    return replaced(source.clip, source.stretch(1, 2), source.clip[np.arange(len(source.clip)) // step * step])


def bad_codes(source: Source) -> Damaged:
    """A codec's finer codebooks are out of step: each token has the wrong level in each band, and the voice gurgles."""
    frames, token = spectra(source.clip, 512, 128), int(source.random.integers(4, 9))
    errors = source.random.normal(0, source.between(10, 14), (len(frames) // token + 1, 33))
    bins = np.kron(errors, np.ones((token, 8)))[: len(frames), :257].clip(-20, 20)
    turns = np.kron(source.random.random(errors.shape), np.ones((token, 8)))[: len(frames), :257]
    changed = from_spectra(frames * 10 ** (bins / 20) * np.exp(2j * np.pi * turns), 128)[: len(source.clip)]
    start, end = source.stretch(0.8, 1.8)
    return replaced(source.clip, (start, end), changed * rms(source.clip[start:end]) / rms(changed[start:end]))


def drawn_out(source: Source) -> Damaged:
    """The model lingers: a syllable or two last five to eight times as long, at their own pitch."""
    clip, (start, end), slower = source.clip, source.stretch(0.25, 0.4), source.between(5, 8)
    places = np.linspace(start, end, round((end - start) * slower / HOP)).astype(int)
    result, at = np.zeros((len(places) + 1) * HOP), start
    for number, place in enumerate(places):
        fit = np.correlate(clip[place - HOP : place + 3 * HOP], clip[at : at + 2 * HOP])
        at = place - HOP + int(fit.argmax()) if number else start
        result[number * HOP : (number + 2) * HOP] += clip[at : at + 2 * HOP] * np.hanning(2 * HOP)
        at += HOP
    stop = start + len(result)
    return Damaged(joined(clip[:start], result, clip[end:]), [(start, stop)], [start, stop])


def fade_away(source: Source) -> Damaged:
    """The voice sinks steadily, until the last words are hard to hear."""
    first, last = speech_bounds(source.clip)
    start = round(first + source.between(0.3, 0.55) * (last - first))
    decibels = np.interp(np.arange(len(source.clip)), [start, last], [0, -source.between(24, 34)])
    return Damaged(source.clip * 10 ** (decibels / 20))  # no moment at which it begins to be heard


def voice_returns(source: Source) -> Damaged:
    """A few words come from a cache that is not keyed by voice."""
    clip, stranger = source.clip, at_level(source.stranger, rms(source.clip))
    start, end = (quietest(clip, at - RATE // 6, at + RATE // 6) for at in source.stretch(1.1, 1.8))
    middle = stranger[same_moment(start, clip, stranger) : same_moment(end, clip, stranger)]
    stop = start + len(middle)
    before, after = pause_around(clip, start)[0], stop + pause_around(clip, end)[1] - end
    return Damaged(joined(clip[:start], middle, clip[end:]), [(before, after)], [before, start, stop, after])


FAULTS: dict[str, Fault] = {
    **{fault.__name__: fault for fault in (swapped_chunks, skipped_chunk, stale_buffer, underruns, chunk_rate)},
    **{fault.__name__: fault for fault in (crosstalk, wrapped, aliased, bad_codes, drawn_out, fade_away)},
    "voice_returns": voice_returns,
}


def wav_headers(source: Source) -> Damaged:
    """Every chunk is a WAV file of its own, so each header after the first is played as samples."""

    def as_file(chunk: Samples) -> bytes:
        with wave.open(buffer := io.BytesIO(), "wb") as file:
            file.setparams((1, 2, RATE, 0, "NONE", ""))
            file.writeframes((chunk.clip(-1, 1) * 32767).astype("<i2").tobytes())
        return buffer.getvalue()

    data = b"".join(map(as_file, chunks(source.clip, source.samples(0.5, 1))))
    return Damaged(np.frombuffer(data[44:], "<i2") / 32768)


def resent_context(source: Source) -> Damaged:
    """The decoder's left context is not trimmed, so each chunk begins with the end of the last."""
    clip, length, context = source.clip, source.samples(0.4, 0.7), source.samples(0.07, 0.12)
    return Damaged(np.concatenate([clip[max(0, at - context) : at + length] for at in range(0, len(clip), length)]))


def faded_chunks(source: Source) -> Damaged:
    """Chunks are faded for a cross-fade, and then laid end to end, so the voice flutters."""
    length, ramp = source.samples(0.16, 0.25), source.samples(0.04, 0.06)
    steps = np.arange(len(source.clip)) % length
    return Damaged(source.clip * np.sin(np.pi / 2 * np.minimum(1, np.minimum(steps, length - steps) / ramp)) ** 2)


def slow_header(source: Source) -> Damaged:
    """The audio is played at 16 kHz."""
    return Damaged(soxr.resample(source.clip, 16_000, RATE))


def few_bits(source: Source) -> Damaged:
    """Samples are rounded far too coarsely: the voice rasps, and its quiet sounds are gone."""
    step = source.speech_level(-5, -2)
    return Damaged(np.round(source.clip / step) * step)


def ringing(source: Source) -> Damaged:
    """The vocoder's last frame is fed back into the next, so the voice sounds as if in a metal pipe."""
    clip, delay, kept = source.clip.copy(), source.samples(0.008, 0.013), source.between(0.75, 0.85)
    for at in range(delay, len(clip), delay):
        frame = clip[at : at + delay]
        frame += kept * clip[at - delay : at - delay + len(frame)]
    return Damaged(at_level(clip, rms(source.clip)))


# Each is planted in every clip of a run.
RUN_FAULTS: dict[str, Fault] = {
    fault.__name__: fault for fault in (wav_headers, resent_context, faded_chunks, slow_header, few_bits, ringing)
}
