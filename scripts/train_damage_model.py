"""Trains the damage model, `campaign/quality/acoustic/damage.safetensors`. It needs the `piper`, `quality` and `bench`
extras, eSpeak NG, flite and ffmpeg.

Faults are planted at random in recordings of people, and in the speech of Piper, eSpeak NG and flite. Kokoro has no
part in it, so that its voices can score the result.
"""

import argparse
import io
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig
from safetensors.numpy import save_file
from sklearn.neural_network import MLPClassifier

from campaign.quality.acoustic.damage import FAULTS, WEIGHTS
from campaign.quality.acoustic.wav2vec2 import CLIPS_AT_ONCE, FRAME_S, Wav2Vec2
from campaign.speech.clock import CANONICAL_RATE as RATE
from campaign.speech.tracks import Array

EXAMPLES, WITH_LOST_CHUNKS = 3600, 1200  # those are the hardest to hear
SECONDS, HOP = 4, round(FRAME_S * RATE)
FRAMES = SECONDS * RATE // HOP
TEXTS = (Path(__file__).parents[1] / "benchmarks/data/sentences.txt").read_text().splitlines()
PIPER = ("en_US/ljspeech/medium", "en_US/john/medium", "en_GB/cori/high")
ESPEAK = ("en-us", "en-gb", "en-us+f3", "en-us+klatt", "en-gb+f5", "en-us+m7")
FLITE = ("slt", "awb", "rms", "kal16")
Random = np.random.Generator


class Voice(NamedTuple):
    samples: Array
    rate: int

    def excerpt(self, random: Random, seconds: float, speed: float) -> Array:
        """As it sounds when it is played at `speed` times its rate. A short recording is played again."""
        length = round((seconds + 0.1) * speed * self.rate)
        start = random.integers(max(1, len(self.samples) - length))
        played = soxr.resample(np.resize(self.samples[start:], length), self.rate * speed, RATE)
        return played[: round(seconds * RATE)] / (self.samples.std() + 1e-6)


def synthetic_voices() -> Iterator[Voice]:
    for name in PIPER:
        path = f"en/{name}/{name.replace('/', '-')}.onnx"
        piper = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", file) for file in (path, f"{path}.json")))
        for number, slowness in enumerate((0.75, 1, 1.35)):
            chunks = piper.synthesize(" ".join(TEXTS[number::3]), SynthesisConfig(length_scale=slowness))
            yield Voice(np.concatenate([each.audio_float_array for each in chunks]), piper.config.sample_rate)
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        espeak = (["espeak-ng", "-v", name, "-w", file.name, " ".join(TEXTS)] for name in ESPEAK)
        flite = (["flite", "-voice", name, "-o", file.name, "-t", " ".join(TEXTS)] for name in FLITE)
        for command in (*espeak, *flite):
            subprocess.run(command, check=True)
            yield Voice(*soundfile.read(file.name, dtype="float32"))


def is_spoken(clip: Array) -> Array:
    return clip[: len(clip) // HOP * HOP].reshape(-1, HOP).std(axis=1) > 0.15


def at_tempo(clip: Array, tempo: float) -> Array:
    raw = ["-f", "f32le", "-ar", str(RATE), "-ac", "1"]
    command = ["ffmpeg", "-v", "error", *raw, "-i", "-", "-af", f"atempo={tempo}", *raw, "-"]
    return np.frombuffer(subprocess.check_output(command, input=clip.astype("<f4").tobytes()), "<f4").copy()


def whispered(clip: Array, random: Random) -> Array:
    """Noise, shaped in each frame as the voice is, and with little bass."""
    taper, result = np.hanning(HOP * 2), np.zeros(len(clip))
    for start in range(0, len(clip) - 2 * HOP, HOP // 2):
        powers = np.convolve(abs(np.fft.rfft(clip[start : start + 2 * HOP] * taper)) ** 2, np.hanning(21), "same")
        noise = np.fft.rfft(random.normal(size=2 * HOP)) * np.minimum(1, np.arange(HOP + 1) / 30)
        result[start : start + 2 * HOP] += np.fft.irfft(powers**0.5 * noise) * taper
    return result * clip.std() / result.std()


def through_a_channel(clip: Array, random: Random) -> Array:
    """What a sound voice may have, or what other checks look for: a room, an equaliser, a gate, noise, a codec."""
    if random.random() < 0.15:
        room = random.normal(size=(length := random.integers(1500, 6000))) * np.geomspace(1, 1e-3, length)
        clip = clip + random.uniform(0.1, 0.6) * np.convolve(clip, room / np.linalg.norm(room))[: len(clip)]
    hertz = np.fft.rfftfreq(len(clip), 1 / RATE)
    gains = 10 ** (np.interp(hertz, (0, 300, 1000, 3000, 8000), random.normal(0, 3, 5)) / 20)
    top = random.uniform(3400, 8000) if random.random() < 0.45 else RATE
    clip = np.fft.irfft(np.fft.rfft(clip) * gains * ((top - hertz) / 200).clip(0, 1), len(clip))
    if random.random() < 0.4:
        loudness = np.convolve(clip**2, np.hanning(801) / 400, "same")
        clip = clip * loudness / (loudness + 10 ** random.uniform(-3.5, -2.3))
    elif random.random() < 0.25:
        clip = clip + random.normal(size=len(clip)) * 10 ** random.uniform(-2.5, -1.3)
    if random.random() < 0.15:
        kind, subtype = (("MP3", "MPEG_LAYER_III"), ("OGG", "OPUS"))[random.integers(2)]
        scaled, file = clip / abs(clip).max() / 2, io.BytesIO()
        soundfile.write(file, scaled, RATE, subtype, format=kind, compression_level=random.uniform(0.6, 0.93))
        clip = np.resize(soundfile.read(io.BytesIO(file.getvalue()))[0], len(clip))
    return clip


class Example:
    """Some speech, with a label for each frame and fault. A label is NaN where the fault may not be heard."""

    def __init__(self, random: Random, voices: list[Voice], *, loses_chunks: bool) -> None:
        self.random, self.voices = random, voices
        self.voice, self.speed = voices[random.integers(len(voices))], 2 ** random.uniform(-0.15, 0.15)
        self.labels = {fault: np.zeros(FRAMES) for fault in FAULTS}
        if random.random() < 0.25:
            self.speed, fault = self.wrong_speed()
            self.labels[fault][:] = 1
        self.clip = self.voice.excerpt(random, (2.5 if loses_chunks else 1.5) * SECONDS, self.speed)
        if random.random() < 0.3:
            self.clip = at_tempo(self.clip, 2 ** random.uniform(-0.5, 0.5))
        if random.random() < 0.05:
            self.clip = whispered(self.clip, random)
        whole, self.clip = self.clip, self.clip[: SECONDS * RATE].copy()
        if 0.8 < self.speed < 1.25 and loses_chunks:
            self.splice(whole[lost:][: SECONDS * RATE] for lost in random.integers(640, 4800, 9).cumsum())
        elif 0.8 < self.speed < 1.25:
            faults = (*2 * [self.add_a_voice], *2 * [self.jump], self.shake, self.change_rate, lambda: None)
            faults[random.integers(len(faults))]()
        self.clip = through_a_channel(self.clip, random)

    def wrong_speed(self) -> tuple[float, str]:
        octaves = self.random.choice([self.random.uniform(0.42, 0.62), self.random.uniform(0.42, 1.1)])
        return (2**octaves, "sped_up") if self.random.random() < 0.5 else (2**-octaves, "slowed_down")

    def stretch(self, fault: str, is_heard: Array) -> tuple[slice, Array]:
        """Labels a stretch at random. Returns its samples, and a ramp in and out of it."""
        length = self.random.integers(30, 140)
        first = self.random.integers(FRAMES - length)
        self.labels[fault][max(0, first - 2) : first + length + 2] = np.nan
        self.labels[fault][first : first + length][is_heard[first : first + length]] = 1
        steps = np.arange(length * HOP)
        ramp = np.minimum(1, np.minimum(steps, steps[::-1]) / self.random.uniform(100, 600))
        self.labels["splice"][[first, first + length - 1]] = np.nan
        return slice(first * HOP, (first + length) * HOP), ramp

    def add_a_voice(self) -> None:
        voice = self.voice if self.random.random() < 0.6 else self.voices[self.random.integers(len(self.voices))]
        other = voice.excerpt(self.random, SECONDS, self.speed * 2 ** self.random.uniform(-0.05, 0.05))
        place, ramp = self.stretch("second_voice", is_spoken(self.clip) & is_spoken(other))
        self.clip[place] += other[place] * ramp * 10 ** (self.random.uniform(-14, 0) / 20)

    def change_rate(self) -> None:
        speed, fault = self.wrong_speed()
        other = self.voice.excerpt(self.random, SECONDS, speed)
        place, ramp = self.stretch(fault, is_spoken(other))
        self.clip[place] += (other[place] - self.clip[place]) * ramp

    def shake(self) -> None:
        """The pitch or the level swings, with a rhythm or without."""
        place, ramp = self.stretch("shaky", is_spoken(self.clip))
        steps, period = np.arange(len(ramp)), RATE / self.random.uniform(7, 20)
        periods = period * self.random.uniform(0.5, 1.5, 200) if self.random.random() < 0.5 else np.full(200, period)
        swing = ramp * np.sin(2 * np.pi * np.interp(steps, np.cumsum(np.r_[0, periods]), np.arange(201)))
        if self.random.random() < 0.4:
            self.clip[place] *= 1 + self.random.uniform(0.5, 1) * swing
        else:
            fine = soxr.resample(self.clip, 1, 4)
            places = place.start + steps + np.cumsum(swing - swing.mean()) * self.random.uniform(0.03, 0.12)
            self.clip[place] = np.interp(4 * places, np.arange(len(fine)), fine)

    def jump(self) -> None:
        self.splice(self.voice.excerpt(self.random, SECONDS, self.speed) for _ in count())

    def splice(self, others: Iterator[Array]) -> None:
        """The speech goes on as each of several other clips in turn, with no fade or a brief one."""
        for at in np.arange(RATE // 4, (SECONDS - 0.5) * RATE, 0.7 * RATE, int) + self.random.integers(RATE // 4):
            other = next(others)
            fade = 1 if self.random.random() < 0.6 else self.random.integers(30, 160)
            frame = (at + fade // 2 - 40) / HOP  # a frame is 25 ms long
            near = abs(np.arange(FRAMES) + 0.5 - frame)
            self.labels["splice"][near < 3] = np.nan
            if max(self.clip[at - 160 : at].std(), other[at : at + 160].std()) > 0.3:
                self.labels["splice"][near < 0.8] = 1
            self.clip[at:] += (other[at:] - self.clip[at:]) * np.minimum(1, np.arange(1, len(other) - at + 1) / fade)


def frames_of(model: Wav2Vec2, example: Example) -> tuple[Array, Array]:
    """The features and labels of every splice, and of a third of the other frames that have all their labels."""
    labels = np.column_stack([example.labels[fault] for fault in FAULTS])
    is_kept = (example.labels["splice"] == 1) | (example.random.random(FRAMES) < 0.35)
    is_kept &= ~np.isnan(labels).any(axis=1)
    ((_, features),) = model.windows(example.clip.astype(np.float32))
    return features[is_kept], labels[is_kept]


def train(features: Array, labels: Array) -> dict[str, Array]:
    """One hidden layer. The scaling of its input is folded into its weights."""
    mean, spread = features.mean(axis=0), features.std(axis=0)
    network = MLPClassifier((96,), alpha=0.3, learning_rate_init=3e-4, batch_size=512, max_iter=10, random_state=0)
    network.fit((features - mean) / spread, labels)
    hidden, bias = network.coefs_[0] / spread[:, None], network.intercepts_[0]
    return {
        "hidden": hidden.astype(np.float16),
        "hidden_bias": bias - mean @ hidden.astype(np.float16),
        "output": network.coefs_[1],
        "output_bias": network.intercepts_[1],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("people", type=Path, help="a folder of FLAC files, each of one speaker")
    files = sorted(parser.parse_args().people.glob("*.flac"))
    people = (Voice(*soundfile.read(file, dtype="float32")) for file in files)
    voices = [each for each in people if len(each.samples) > 10 * each.rate] + 5 * list(synthetic_voices())
    model = Wav2Vec2(print)

    def rows(seed: int) -> tuple[Array, Array]:
        loses_chunks = seed >= EXAMPLES - WITH_LOST_CHUNKS
        return frames_of(model, Example(np.random.default_rng(seed), voices, loses_chunks=loses_chunks))

    with ThreadPoolExecutor(CLIPS_AT_ONCE) as pool:
        features, labels = map(np.concatenate, zip(*pool.map(rows, range(EXAMPLES)), strict=True))
    save_file(train(features, labels), WEIGHTS)


if __name__ == "__main__":
    main()
