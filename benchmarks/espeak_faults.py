"""How many faults planted in eSpeak NG are flagged, and how many clean clips. The models hear only the misses."""

import argparse
import io
import subprocess
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soundfile
import soxr
from damage import FAULTS, RATE, Damaged, Fault, Samples, Source, speech_bounds
from harness import HERE
from report import table
from sound_faults import counted, is_placed
from threadpoolctl import threadpool_limits

from campaign.arms.transcription import Transcription
from campaign.assessment.sound import Peaks, sound_findings
from campaign.assessment.words import word_findings
from campaign.corpora.corpus import Case
from campaign.quality.sound.measure import Audio, measure_voice
from campaign.quality.transcription.transcriber import ClipTranscriber, SpokenClip
from campaign.speech.findings import Finding

VOICES = ("en-us+f4", "en-gb+f5", "en-us+m4", "en-gb+m5", "en-gb-scotland+m6", "en-029+m7")  # none was tuned on
OF_TRANSCRIBE = ("voice_within", "voice_between", "leaked_prompt", "babble_tail")  # a sound voice says other things
HOLES = 20


def hole(source: Source) -> Damaged:
    """One dropout of 60 to 400 ms that starts in a vowel and has no click: it is faded, or cut at zero crossings."""
    clip, length, (start,) = source.clip, source.samples(0.06, 0.4), source.loud_moments(1)
    start += source.samples(0, 0.01)
    end, fade = min(start + length, speech_bounds(clip)[1]), source.samples(0.003, 0.02)
    if source.between(0, 2) < 1:
        crossings = np.flatnonzero(clip[1:] * clip[:-1] <= 0) + 1
        start, end, fade = *(int(crossings[abs(crossings - at).argmin()]) for at in (start, end)), 1
    gains = np.interp(np.arange(len(clip)), [start - fade, start, end - 1, end - 1 + fade], [1, 0, 0, 1])
    return Damaged(clip * gains, [(start, end)], [start, end])


def spoken(text: str, voice: str) -> Samples:
    wav = subprocess.run(["espeak-ng", "--stdout", "-v", voice, text], capture_output=True, check=True).stdout
    return soxr.resample(*soundfile.read(io.BytesIO(wav)), RATE)


def measured(texts: Sequence[str], clips: Sequence[Samples]) -> dict[str, Peaks]:
    blocks = ([np.float32(clip / max(1, abs(clip).max()))[:, None]] for clip in clips)
    audio = (Audio(text, text, RATE, block, []) for text, block in zip(texts, blocks, strict=True))
    return {row.request_id: row.peaks for row in measure_voice(audio)}


def by_text(peaks: dict[str, Peaks]) -> dict[str, list[Finding]]:
    found = defaultdict(list)
    for text, finding in sound_findings(peaks):
        found[text].append(finding)
    return found


def word_flags(transcriber: ClipTranscriber, text: str, clip: Samples) -> set[str]:
    soundfile.write(wav := io.BytesIO(), soxr.resample(clip, RATE, 16_000).clip(-1, 1), 16_000, format="WAV")
    transcript = transcriber.transcript(SpokenClip(Case(id="a", text=text, language="en"), "", wav.getvalue()))
    return {finding.kind for finding in word_findings(transcript)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voices", nargs="*", default=VOICES)
    parser.add_argument("--texts", type=Path, default=HERE / "data" / "sentences.txt")
    arguments = parser.parse_args()
    texts = arguments.texts.read_text().splitlines()
    others = [(kind, fault) for kind, fault in FAULTS.items() if kind not in OF_TRANSCRIBE]
    runs: list[list[tuple[str, Fault]]] = [others, others, HOLES * [("hole", hole)]]
    flagged, placed, clean_rows = defaultdict(list), defaultdict(list), []
    in_all, transcriber = defaultdict(list), ClipTranscriber(Transcription(), print)
    for number, voice in enumerate(arguments.voices):
        random, clips = np.random.default_rng(number), [spoken(text, voice) for text in texts]
        clean = by_text(peaks := measured(texts, clips))
        alone = sum(bool(by_text({text: peaks[text]})) for text in texts)
        messages = sorted({each.message for found in clean.values() for each in found})
        clean_rows.append([voice, len(clean), alone, "; ".join(messages)])
        for faults in runs:
            places = random.permutation([at for at, clip in enumerate(clips) if len(clip) > 2.5 * RATE])
            planted = {
                at: (kind, fault(Source(clips[at], clips[at], clips[at - 1], random)))
                for at, (kind, fault) in zip(places[: len(faults)], faults, strict=True)
            }
            served = [planted[at][1].clip if at in planted else clip for at, clip in enumerate(clips)]
            found = by_text(measured(texts, served))
            for at, (kind, damaged) in planted.items():
                anyway = {each.kind for each in clean[texts[at]]}
                spans = [(each.start_s, each.end_s) for each in found[texts[at]] if each.kind not in anyway]
                flagged[kind].append(bool(spans))
                placed[kind].append(any(is_placed(span, damaged) for span in spans) if damaged.moments else None)
                heard = (word_flags(transcriber, texts[at], clip) for clip in (damaged.clip, clips[at]))
                in_all[kind].append(bool(spans or set.difference(*heard)))
    columns = {"Flagged for their sound": flagged, "Placed": placed, "Flagged with the words": in_all}
    rows = [[kind, *(counted(marks[kind]) for marks in columns.values())] for kind in flagged]
    pooled = (counted([mark for kind, _ in others for mark in marks[kind]]) for marks in columns.values())
    print(table("Faults among clean clips", ("Kind", *columns), [*rows, ["All but holes", *pooled]]), "\n")
    print(table(f"Clean clips flagged, of {len(texts)}", ("Voice", "Together", "Each alone", "For"), clean_rows))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
