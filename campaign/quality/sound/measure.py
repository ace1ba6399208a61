"""Measuring the sound of a run's stored clips. A long clip is read in passages, so memory does not grow with it."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import accumulate, chain, groupby, islice
from typing import NamedTuple

import numpy as np
import soxr
from threadpoolctl import threadpool_limits

from campaign.assessment.clips import Clip, first_takes
from campaign.assessment.sound import AMONG_TEXTS, LEARNT, judged_together, texts_set_apart
from campaign.evidence import records
from campaign.evidence.base import FileRecord
from campaign.evidence.bundle import RunFiles, UnreadableEvidence
from campaign.evidence.reader import read_json_rows
from campaign.evidence.records import Evidence
from campaign.evidence.sound import PURE_TONES, Peak, SoundRow
from campaign.quality.sound import breaks, cycles, delivery, noise, timbre
from campaign.quality.sound.passage import Passage
from campaign.quality.sound.usual import Frames, UsualVoice, frames_of
from campaign.speech.audio import read_blocks
from campaign.speech.containers import stored_layout
from campaign.speech.failure import InvalidAudio
from campaign.speech.pace import spoken_letters
from campaign.speech.tracks import Array

# Each is recorded under its function's name, by which `assessment` knows it.
MEASURES: tuple[Callable[[Passage], Peak | None], ...] = (
    *(breaks.click, breaks.crackle, breaks.seam_clicks, breaks.seam_dips, breaks.loop, breaks.pause),
    *(breaks.dropout, breaks.fall, breaks.lone_fall, breaks.cut_start, breaks.cut_end, breaks.cut_off),
    *(breaks.overflow, breaks.regular_dips),
    *(cycles.symmetry, cycles.broken_cycle),
    *(noise.drone, noise.static, noise.background, noise.noise_floor, noise.beep, noise.hum),
    *(noise.shrill, noise.voiceless, noise.breathy),
    *(timbre.monotone, timbre.comb, timbre.flange, timbre.echo, timbre.brief_echo, timbre.smear, timbre.muffled),
    *(timbre.flat_tops, timbre.held, timbre.coarse, timbre.phasey, timbre.backwards),
    *(timbre.flutter, timbre.brief_flutter, timbre.warble, timbre.brief_warble, timbre.deep_warble),
    *(delivery.loud, delivery.quiet, delivery.hurried, delivery.dragging, delivery.envelope_step),
)

_LOWEST_RATE, _HIGHEST_RATE = 8000, 24_000
_PASSAGE_S, _OVERLAP_S = 30, 5
_SHORTEST_S = 0.1
_USUAL_PASSAGES = 60  # the first so many of a voice say what is usual for it
_NOT_PLAIN = re.compile(r"""[^A-Za-z\s'’"();:,.!?—-]|[A-Z]{2}|\.\w""")  # noqa: RUF001


class Audio(NamedTuple):
    """One clip, to be read once."""

    request_id: str
    text: str
    rate: int
    blocks: Iterable[Array]  # each with a column for each channel
    seams: list[int]  # the samples at which a chunk began
    made_at: int = _HIGHEST_RATE  # the server's own rate, where the clip is stored at a higher one


class _Measured(NamedTuple):
    """One passage."""

    request_id: str
    text: str
    offset_s: float
    seconds: float
    peaks: dict[str, Peak | None]
    frames: Frames | None


def measure_run(evidence: Evidence, files: RunFiles, read: Callable[[FileRecord], bytes]) -> list[SoundRow]:
    """A row for each successful case and each kept sample, but for those whose audio cannot be read."""
    seams = {
        row.get("request_id"): list(accumulate(chunk["samples"] for chunk in row["chunks"][:-1]))
        for row in read_json_rows(files, records.CASES)
        if row.get("chunks") and row.get("framing") != "content-length"
    }
    rates = {row.case_id: row.sample_rate or _HIGHEST_RATE for row in evidence.cases}
    made_at = {sample.sample_id: rates.get(sample.case_id, _HIGHEST_RATE) for sample in evidence.samples}

    def audio_of(clips: list[Clip]) -> Iterator[Audio]:
        takes = first_takes({row.request_id: case.text for case, row, _ in clips})
        for case, row, _ in sorted(clips, key=lambda clip: takes[clip.row.request_id] != clip.row.request_id):
            if (source := row.source_audio) and row.canonical_audio and row.sample_rate:
                with suppress(InvalidAudio, UnreadableEvidence):
                    body = read(source)
                    rate, blocks = read_blocks(body, stored_layout(body, source.file, row.sample_rate))
                    name = row.request_id
                    yield Audio(name, case.text, rate, blocks, seams.get(name, []), made_at.get(name, rate))

    # The matrices are small. More threads would only spin, and spend the processor time that a seal is allowed.
    with threadpool_limits(1):
        rows = [row for clips in judged_together(evidence) for row in measure_voice(audio_of(clips))]
        among_texts = {
            row.request_id: {AMONG_TEXTS + name: peak for name, peak in row.peaks.items() if name in LEARNT}
            for voice in texts_set_apart(evidence)
            for row in measure_voice(audio_of(_one_of_each_text(voice)))
        }
    return [row.model_copy(update={"peaks": row.peaks | among_texts.get(row.request_id, {})}) for row in rows]


def _one_of_each_text(clips: list[Clip]) -> list[Clip]:
    firsts = set(first_takes({row.request_id: case.text for case, row, _ in clips}).values())
    return [clip for clip in clips if clip.row.request_id in firsts]


def measure_voice(clips: Iterable[Audio]) -> Iterator[SoundRow]:
    """Measures each clip of one voice by itself, and against the others."""
    passages = chain.from_iterable(map(_measure_passages, clips))
    first = list(islice(passages, _USUAL_PASSAGES))
    takes = first_takes({each.request_id: each.text for each in first})
    examples = [each for each in first if takes[each.request_id] == each.request_id]
    frames_known = [each.frames for each in examples if each.frames]
    usual = UsualVoice(frames_known) if UsualVoice.can_learn_from(frames_known) else None
    are_of_one_text = len({each.text for each in examples}) == 1
    for request_id, parts in groupby(chain(first, passages), key=lambda each: each.request_id):
        worst: dict[str, Peak] = {}
        for _, text, offset_s, seconds, peaks, frames in parts:
            twins = [each.frames for each in examples if each.text == text and each.request_id != request_id]
            unusual = usual.peaks(frames, [] if are_of_one_text else twins) if usual and frames else {}
            for name, peak in (peaks | unusual).items():
                if peak and (name not in worst or peak.value > worst[name].value):
                    start_s, end_s = (offset_s + min(max(0, each), seconds) for each in peak[1:])
                    worst[name] = Peak(round(peak.value, 3), round(start_s, 2), round(end_s, 2))
        yield SoundRow(request_id=request_id, peaks=worst)


def _measure_passages(clip: Audio) -> Iterator[_Measured]:
    with suppress(InvalidAudio):
        for offset_s, passage in _passages(clip):
            if passage.seconds < _SHORTEST_S or not len(passage.spoken):
                continue
            measured = partial(_Measured, clip.request_id, clip.text, offset_s, passage.seconds)
            if noise.is_pure_tones(passage):
                yield measured({PURE_TONES: passage.whole(1)}, None)
            else:
                yield measured({measure.__name__: measure(passage) for measure in MEASURES}, frames_of(passage))


def _passages(clip: Audio) -> Iterator[tuple[float, Passage]]:
    """Overlapping passages of mono audio, each with the second at which it starts."""
    rate = max(min(clip.rate, clip.made_at, _HIGHEST_RATE), _LOWEST_RATE)
    resampler = soxr.ResampleStream(clip.rate, rate, 1, dtype="float32") if rate != clip.rate else None
    seams_s, offset = np.array(clip.seams) / clip.rate, 0
    samples: Array = np.empty(0, np.float32)
    for block in clip.blocks:
        mono = block.clip(-1, 1).mean(axis=1)
        samples = np.concatenate([samples, resampler.resample_chunk(mono) if resampler else mono])
        while len(samples) > _PASSAGE_S * rate:
            cut = _quietest(samples, _PASSAGE_S * rate, rate)
            yield offset / rate, Passage(samples[:cut], rate, seams_s - offset / rate, not offset, False)
            resume = _quietest(samples, cut - _OVERLAP_S * rate, rate)
            samples, offset = samples[resume:], offset + resume
    if resampler:
        samples = np.concatenate([samples, resampler.resample_chunk(samples[:0], last=True)])
    letters = None if offset else _letters(clip.text)
    yield offset / rate, Passage(samples, rate, seams_s - offset / rate, not offset, True, letters)


def _quietest(samples: Array, end: int, rate: int) -> int:
    """The quietest place in the 3 s before `end`. A cut there does not look like a click."""
    width = rate // 50
    start = end - 150 * width
    return start + width * int(samples[start:end].reshape(-1, width).var(axis=1).argmin()) + width // 2


def _letters(text: str) -> int | None:
    """None unless a text is plain words, as digits, initials and symbols take their own time to say."""
    letters = spoken_letters(text)
    return letters if letters >= 30 and not _NOT_PLAIN.search(text) else None
