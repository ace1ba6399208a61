"""Flags a voice that is played at the wrong sample rate, which moves its resonances and its pace together.

No clip stands out then, so the voice is set against what voices are like. A sound voice may be higher or quicker
than most, and is seldom far from them in both.
"""

import json
import math
import re
from collections.abc import Collection, Iterator
from statistics import fmean

from campaign.assessment.clips import Clip, by_voice, first_takes
from campaign.assessment.sound import Peaks, measured_sound
from campaign.evidence.records import Evidence
from campaign.speech.findings import Finding

_USUAL_FORMANT, _USUAL_PACE = math.log2(1650), math.log2(20.8)  # in Hz, and in letters a second
_TOO_LOW, _TOO_HIGH = -0.6, 0.35  # in octaves, of both together
_LEAST_FROM_PACE, _MOST_FROM_PACE = -0.4, 0.3
_FEWEST_TEXTS = 5
_LEAST_RATE = 12_000  # below it, an "s" is silent, and so the speech seems quicker
_SPEED = re.compile(r"(?i)(speed|tempo|(length|duration).?scale|(speaking|speech).?rate)\w*\W+?(\d*\.?\d+)")


def judge_playback_rate(evidence: Evidence, clips: list[Clip]) -> Iterator[tuple[str, Finding]]:
    measured, arm = measured_sound(evidence), evidence.arm.parsed()
    for voice in by_voice(clips):
        asked = [arm.server.command, arm.request.body, *(case.request for case, _, _ in voice)]
        is_english = all((case.language or "en").lower().startswith("en") for case, _, _ in voice)
        takes = set(first_takes({row.request_id: case.text for case, row, _ in voice}).values())
        peaks = [measured[request_id] for request_id in takes if request_id in measured]
        is_wideband = all((row.sample_rate or 0) >= _LEAST_RATE for _, row, _ in voice)
        if message := wrong_rate(peaks, has_its_own_pace=is_english and is_wideband and not _asks_for_a_speed(asked)):
            for case, row, _ in voice:
                end_s = round(row.audio_s or 0, 2)
                yield case.id, Finding(kind="playback_rate", message=message, start_s=0, end_s=end_s)


def _asks_for_a_speed(settings: object) -> bool:
    return any(float(found[-1]) != 1 for found in _SPEED.findall(json.dumps(settings, default=str)))


def wrong_rate(voice: Collection[Peaks], *, has_its_own_pace: bool) -> str | None:
    """In words, how a voice is unlike any at its right rate. Pace counts only where English is left to find its own."""
    if (formant := _typical(voice, "second_formant")) is None:
        return None
    octaves = formant - _USUAL_FORMANT
    if has_its_own_pace and (pace := _typical(voice, "hurried")) is not None:
        octaves += max(_LEAST_FROM_PACE, min(_MOST_FROM_PACE, pace - _USUAL_PACE))
    if _TOO_LOW < octaves < _TOO_HIGH:
        return None
    how, rate = ("small and quick", "high") if octaves > 0 else ("deep and slow", "low")
    return f"the voice sounds {how}, as when it is played at too {rate} a sample rate"


def _typical(voice: Collection[Peaks], measure: str) -> float | None:
    """The mean of the middle half."""
    values = sorted(peaks[measure].value for peaks in voice if measure in peaks)
    quarter = len(values) // 4
    return fmean(values[quarter : len(values) - quarter]) if len(values) >= _FEWEST_TEXTS else None
