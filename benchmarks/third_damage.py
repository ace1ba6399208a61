"""A third set of faults of sound and voice, after bug reports. They were written without sight of the checks."""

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
    changed_from,
    faded,
    frame_levels,
    gain,
    inserted,
    joined,
    pause_around,
    replaced,
    rms,
    spectra,
)
from more_damage import from_spectra


def at_length(clip: Samples, length: int) -> Samples:
    """Faster or slower at the same pitch, from overlapping grains that are chosen to fit."""
    padded, result, at = np.pad(clip, (2 * HOP, 6 * HOP)), np.zeros(length + 4 * HOP), HOP
    for out in range(0, length + HOP, HOP):
        place = out * len(clip) // length
        at = place + int(np.correlate(padded[place : place + 4 * HOP], padded[at : at + 2 * HOP]).argmax())
        result[out : out + 2 * HOP] += padded[at : at + 2 * HOP] * np.hanning(2 * HOP)
        at += HOP
    return result[HOP : HOP + length]


def transposed(clip: Samples, semitones: float) -> Samples:
    """At another pitch, and the same pace."""
    return at_length(soxr.resample(clip, RATE * 2 ** (semitones / 12), RATE), len(clip))


def envelopes(frames: Samples) -> Samples:
    """The log magnitudes of each frame, without its harmonics."""
    cepstra = np.fft.irfft(np.log(frames + 1e-4))
    cepstra[:, 30:-29] = 0
    return np.fft.rfft(cepstra).real


def in_stretch(source: Source, changed: Samples) -> Damaged:
    """A few words come from a changed copy, as near to their own level as its peaks allow."""
    clip, (start, end) = source.clip, source.stretch(1.2, 2.2)
    scale = min(rms(clip[start:end]) / rms(changed[start:end]), 1.5 * abs(clip).max() / abs(changed[start:end]).max())
    heard = [pause_around(clip, start)[1], pause_around(clip, end)[0]]  # an end in a pause is heard at the speech
    return replaced(clip, (start, end), changed * scale)._replace(moments=sorted({start, end, *heard}))


def rushed(source: Source) -> Damaged:
    """The predicted durations collapse: some words are gabbled at about three times the pace, at their own pitch."""
    clip, (start, end) = source.clip, source.stretch(1.6, 2.8)
    fast = at_length(clip[start:end], round((end - start) / source.between(2.4, 3.2)))
    return Damaged(joined(clip[:start], fast, clip[end:]), [(start, start + len(fast))], [start, start + len(fast)])


def pitch_jump(source: Source) -> Damaged:
    """The next chunk is made without context, and the same speaker goes on far higher or lower."""
    at, semitones = source.gap_near_the_middle(), source.between(6, 9) * source.random.choice([-1, 1])
    rest = source.clip[at:]
    frames = spectra(transposed(rest, semitones), 1024, 256)
    formants = envelopes(abs(spectra(rest, 1024, 256))) - envelopes(abs(frames))
    return changed_from(at, source.clip, at_level(from_spectra(frames * np.exp(formants.clip(-3, 3)), 256), rms(rest)))


def doubled(source: Source) -> Damaged:
    """The voice splits in two, and a lower one says the same words at the same time."""
    return in_stretch(source, source.clip + transposed(source.clip, -source.between(4, 8)) * source.between(0.8, 1.1))


def growl(source: Source) -> Damaged:
    """The voice breaks into a rattle of slow, uneven pulses."""
    steps, period = np.arange(len(source.clip)), source.samples(0.018, 0.03)
    pulses = np.cumsum(source.random.uniform(0.7, 1.3, 2 * len(steps) // period)) * period
    turns = np.interp(steps, pulses, np.arange(len(pulses)))
    return in_stretch(source, source.clip * (0.05 + np.sin(np.pi * turns) ** 4))


def inharmonic(source: Source) -> Damaged:
    """Every partial is moved by the same number of hertz, so the voice turns metallic and alien."""
    steps, hertz = np.arange(len(source.clip)), source.between(230, 380)
    analytic = np.fft.ifft(2 * np.fft.rfft(source.clip), len(steps))
    return in_stretch(source, (analytic * np.exp(2j * np.pi * hertz * steps / RATE)).real)


def slurred(source: Source) -> Damaged:
    """Attention is spread over several sounds at once: the pitch stays, and the words melt into a mumble."""
    frames, window = spectra(source.clip, 1024, HOP), np.hanning(source.samples(0.5, 0.8) // HOP)
    sharp = envelopes(abs(frames))
    blurred = np.log(np.apply_along_axis(np.convolve, 0, np.exp(sharp), window / window.sum(), "same"))
    changed = from_spectra(frames * np.exp(np.minimum(blurred - sharp, 3)), HOP)
    return in_stretch(source, changed[: len(source.clip)])


def room(source: Source) -> Damaged:
    """The model changes the recording conditions, and goes on from the far end of a hall."""
    at, length = source.gap_near_the_middle(), source.samples(0.9, 1.6)
    response = source.noise(length, 1) * gain(-60) ** (np.arange(length) / length)
    rest = source.clip[at:]
    size = len(rest) + length
    wet = np.fft.irfft(np.fft.rfft(rest, size) * np.fft.rfft(response, size), size)[: len(rest)]
    return changed_from(at, source.clip, at_level(rest + at_level(wet, rms(rest) * source.between(1, 2)), rms(rest)))


def tinny(source: Source) -> Damaged:
    """The low bands are lost, and the voice is as thin as from an earpiece on the table."""
    ratios = (np.fft.rfftfreq(len(source.clip), 1 / RATE) / source.between(800, 1300)) ** 4
    return in_stretch(source, np.fft.irfft(np.fft.rfft(source.clip) * ratios / (1 + ratios), len(source.clip)))


def moan(source: Source) -> Damaged:
    """Between two words comes a made-up groan or wail, with a sliding pitch."""
    length, lowest = source.samples(0.7, 1.6), source.between(65, 260)
    course = np.linspace(0, 1, length)
    octaves = source.random.permutation([0, 0.4, 0.8]) + source.random.normal(0, 0.1, 3)
    jitter = np.interp(course, np.linspace(0, 1, length // HOP), source.random.normal(0, 0.02, length // HOP))
    pitch = lowest * 2 ** (np.interp(course, [0, 0.5, 1], octaves) + jitter)
    turns = 2 * np.pi * np.cumsum(pitch) / RATE
    voice = at_level(sum(np.sin(n * turns) / n for n in range(1, int(6000 / pitch.max()))), 1)
    hertz, formants = np.fft.rfftfreq(length, 1 / RATE), source.random.uniform([350, 800, 2300], [700, 1500, 2900])
    tract = sum(1 / (1 + 1j * (hertz - formant) / 70) for formant in formants)
    sound = np.fft.irfft(np.fft.rfft(voice + source.noise(length, 0.12)) * tract, length) * np.hanning(length) ** 0.3
    return inserted(source.clip, source.gap_near_the_middle(), at_level(sound, source.speech_level(-6, 1)))


def music(source: Source) -> Damaged:
    """A jingle like those of the training podcasts plays behind the voice."""
    (start, end), beat, key = source.stretch(1.8, 3.5), source.samples(0.18, 0.35), source.between(200, 400)
    tune = np.zeros(end - start)
    for at in range(0, len(tune), beat):
        seconds = np.arange(min(3 * beat, len(tune) - at)) / RATE
        for semitones in source.random.choice([-12, -5, 0, 2, 4, 7, 9, 12], 2, replace=False):
            note = sum(np.sin(2 * np.pi * n * key * 2 ** (semitones / 12) * seconds) / n for n in range(1, 7))
            tune[at : at + len(seconds)] += faded(note * np.exp(-4 * seconds))
    tune = at_level(tune, source.speech_level(-11, -4))
    return replaced(source.clip, (start, end), source.clip + np.pad(tune, (start, len(source.clip) - end)))


def screech(source: Source) -> Damaged:
    """The vocoder blows up on the strongest sibilants, and each becomes a piercing shriek."""
    clip, hertz = source.clip.copy(), np.fft.rfftfreq(len(source.clip), 1 / RATE)
    spectrum, length = np.fft.rfft(clip), source.samples(0.14, 0.22)
    hiss = frame_levels(np.fft.irfft(spectrum * (hertz > 4000), len(clip)))
    shrill = np.fft.irfft(spectrum * np.exp(-(((hertz - source.between(4000, 6000)) / 350) ** 2)), len(clip))
    hiss[:15] = hiss[-15:] = 0
    stretches = []
    for _ in range(source.random.integers(2, 5)):
        frame = int(hiss.argmax())
        hiss[max(0, frame - 30) : frame + 30] = 0
        start = (frame + 1) * HOP - length // 2
        burst = np.tanh(at_level(shrill[start : start + length], 1))
        clip[start : start + length] += at_level(faded(burst), source.speech_level(2, 7))
        stretches.append((start, start + length))
    stretches.sort()
    return Damaged(clip, [*stretches, (stretches[0][0], stretches[-1][1])], [at for ends in stretches for at in ends])


def pumping(source: Source) -> Damaged:
    """Each chunk of the stream is given its own gain, so the loudness lurches up and down throughout."""
    steps, length = np.arange(len(source.clip)), source.samples(0.35, 0.7)
    count = len(steps) // length + 1
    decibels = source.random.uniform(6, 10, count) * (-1) ** (np.arange(count) + source.random.integers(2))
    edges = np.arange(count)[:, None] * length + [0, length - HOP]
    changed = source.clip * 10 ** (np.interp(steps, edges.ravel(), decibels.repeat(2)) / 20)
    return Damaged(at_level(changed, rms(source.clip)))


def unclipped(fault: Fault) -> Fault:
    """Turns the whole clip down if it passes full scale, so that clipping does not give the fault away."""

    def quieter(source: Source) -> Damaged:
        damaged = fault(source)
        return damaged._replace(clip=damaged.clip / max(1, abs(damaged.clip).max() / 0.99))

    return quieter


FAULTS: dict[str, Fault] = {
    **{fault.__name__: unclipped(fault) for fault in (rushed, pitch_jump, doubled, growl, inharmonic, slurred)},
    **{fault.__name__: unclipped(fault) for fault in (room, tinny, moan, music, screech, pumping)},
}
