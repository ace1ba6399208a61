"""The figures of docs/benchmarks.md on the voice: planted changes of speaker, false flags and naturalness.

voice.py RUN RUN...    complete runs of one corpus, each in another voice. It adds flite's and espeak-ng's.
"""

import argparse
import subprocess
from collections import Counter
from itertools import permutations
from pathlib import Path

import numpy as np
from report import table

from campaign.assessment.voice import is_another_speaker
from campaign.corpora.corpus import read_corpus
from campaign.quality.voice.measure import placed
from campaign.quality.voice.naturalness import Naturalness
from campaign.quality.voice.stretches import odd_stretches
from campaign.speech.audio import samples_of
from campaign.speech.clock import CANONICAL_RATE as RATE
from campaign.speech.timbre import distance_between, profile_of

CONTROLS = {
    "flite slt": ["flite", "-voice", "slt", "-o", "/dev/stdout", "-t"],
    "flite awb": ["flite", "-voice", "awb", "-o", "/dev/stdout", "-t"],
    "espeak-ng": ["espeak-ng", "-v", "en-us", "--stdout"],
}
FAULTS = ("the whole clip", "its end", "its start", "1 to 2 s inside")
PLANTED = 24  # clips in a run


def flags(clips):
    """For each clip, the stretch that is flagged, or None."""
    profiles = [profile_of(samples) for samples in clips]
    spoken = [at for at, profile in enumerate(profiles) if profile]
    stretches = odd_stretches([profiles[at] for at in spoken]) if spoken else []
    odd = {at: placed(each, profiles[at], len(clips[at]) / RATE) for at, each in zip(spoken, stretches, strict=True)}
    return [odd[at] if at in odd and is_another_speaker(odd[at]) else None for at in range(len(clips))]


def planted(fault, own, other, random):
    """A clip with another speaker's reading of its text spliced in at the same level, and the seconds that it fills."""
    share = random.uniform(0.3, 0.7)
    inside = (0.3, 0.3 + random.uniform(1, 2) * RATE / len(other))
    start, end = dict(zip(FAULTS, ((0, 1), (share, 1), (0, share), inside), strict=True))[fault]
    before, after = own[: int(start * len(own))], own[int(end * len(own)) :]
    stranger = other[int(start * len(other)) : int(end * len(other))] * own.std() / other.std()
    return np.concatenate([before, stranger, after]), (len(before) / RATE, (len(before) + len(stranger)) / RATE)


def changes(voices):
    counts, random = Counter(), np.random.RandomState(0)
    for own, other in permutations(voices.values(), 2):
        clips, truth = list(own), {}
        for number, at in enumerate(random.permutation(len(own))[:PLANTED]):
            fault = FAULTS[number % len(FAULTS)]
            clips[at], place = planted(fault, own[at], other[at], random)
            truth[at] = fault, place
        for at, flag in enumerate(flags(clips)):
            fault, place = truth.get(at, ("nothing", None))
            counts[fault, "clips"] += 1
            counts[fault, "flagged"] += bool(flag)
            counts[fault, "placed"] += bool(flag and place and np.allclose((flag.start_s, flag.end_s), place, 0, 0.3))
        two_of_five = flags([other[0], own[1], own[2], other[3], own[4]])
        counts["two clips of five", "clips"] += 2
        counts["two clips of five", "flagged"] += bool(two_of_five[0]) + bool(two_of_five[3])
    names = (*FAULTS, "two clips of five", "nothing")
    return [[name, *(counts.get((name, what), "") for what in ("clips", "flagged", "placed"))] for name in names]


def clean(name, voices, naturalness):
    clips = voices[name]
    false_flags = [
        sum(bool(flag) for at in range(0, len(clips), size) for flag in flags(clips[at : at + size]))
        for size in (len(clips), 5, 1)
    ]
    profiles = {key: [*filter(None, map(profile_of, each[:20]))] for key, each in voices.items()}
    own = distance_between(profiles[name][:10], profiles[name][10:])
    nearest = min(distance_between(profiles[name], profiles[key]) for key in voices if key != name)
    score = np.mean([naturalness.score(samples) for samples in clips[::3]])
    return [name, len(clips), *false_flags, f"{own:.2f}", f"{nearest:.2f}", f"{score:.2f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    runs = parser.parse_args().runs
    voices = {
        run.name: [samples_of(wav.read_bytes()) for wav in sorted(run.glob("audio/req*.16k.wav"))[1:]] for run in runs
    }
    print(table("Planted", ["Another speaker in", "Clips", "Flagged", "Placed within 0.3 s"], changes(voices)))
    texts = [case.text for case in read_corpus(runs[0] / "corpus.jsonl")]
    for name, command in CONTROLS.items():
        voices[name] = [samples_of(subprocess.check_output([*command, text])) for text in texts]
    header = ["Voice", "Clips", "Flagged", "In runs of 5", "Alone", "From itself", "From the nearest", "Naturalness"]
    naturalness = Naturalness()
    print(table("Clean", header, [clean(name, voices, naturalness) for name in voices]))


if __name__ == "__main__":
    main()
