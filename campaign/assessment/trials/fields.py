"""`fields`: the format, sample rate, speed and voice that the arm asks for are heeded."""

import math
from collections.abc import Iterator, Sequence
from statistics import median

from campaign.assessment.clips import Clip
from campaign.assessment.model import Trial
from campaign.assessment.trials.tried import Tried, failed, not_applicable, passed
from campaign.evidence.records import Evidence
from campaign.evidence.trials import AskedField
from campaign.speech.findings import Finding

CONTAINERS = {"wav": "wav", "mp3": "mp3", "flac": "flac", "ogg": "ogg", "opus": "ogg", "pcm": "pcm", "raw": "pcm"}
_HEEDED, _CLEARLY_HEEDED = 0.3, 0.5  # of the change in length that the two speeds call for


def speed_effects(tried: Tried, field: AskedField) -> list[float]:
    """For each text, the share of the expected change in length that the other speed made. Its sign is the way."""
    expected = abs(math.log(float(field.value or 1) / (field.other_value or 1)))
    pairs = zip(*(tried.answers(role, "fields", field.group) for role in ("alone", "other_speed")), strict=False)
    return [math.log(other.audio_s / own.audio_s) / expected for own, other in pairs if own.audio_s and other.audio_s]


def is_clearly_heeded(effects: Sequence[float]) -> bool:
    """Two texts must agree, as a model's pace varies by itself."""
    return len(effects) > 1 and (min(effects) >= _CLEARLY_HEEDED or max(effects) <= -_CLEARLY_HEEDED)


def judge(tried: Tried) -> Trial:
    if not (checked := tried.of_kind(AskedField)):
        return not_applicable("the arm asks for no format, speed or voice that can be tried")
    if faults := [fault for field in checked if (fault := _fault(tried, field))]:
        return failed("; ".join(dict.fromkeys(faults)), fields=len(checked))
    unconfirmed = list(_unconfirmed_voices(checked))
    unstated = [field for field in checked if _is_unstated_rate(tried, field)]
    heeded = dict.fromkeys(field.name for field in checked if field not in unconfirmed + unstated)
    parts = [f"it heeds {', '.join(heeded)}"] if heeded else []
    if unstated:
        parts.append(f"its audio states no rate to set against {unstated[0].name}")
    if unconfirmed:
        parts.append(
            f"another {unconfirmed[0].name} is not shown to sound different, so this needs a listener or a reference"
        )
    return passed("; ".join(parts), fields=len(checked), unconfirmed_voices=len(unconfirmed))


def _fault(tried: Tried, field: AskedField) -> str | None:
    answers = tried.answers("alone", "fields", field.group)
    if field.kind == "format":
        if others := {row.container for row in answers} - {None, CONTAINERS.get(str(field.value))}:
            return f"{field.name} asks for {field.value}, and {others.pop()} came"
    elif field.kind == "sample_rate":
        if rates := {row.declared_rate for row in answers} - {None, field.value}:
            return f"{field.name} asks for {field.value:g} Hz, and {rates.pop()} Hz came"
    elif field.kind == "speed":
        effects = speed_effects(tried, field)
        is_read = any(row.failure for row in tried.requests("other_speed", "fields", field.group))
        if effects and not is_read and abs(median(effects)) < _HEEDED:
            return f"{field.name} is ignored: the speech is as long at {field.value:g} as at {field.other_value:g}"
    return None


def _is_unstated_rate(tried: Tried, field: AskedField) -> bool:
    answers = tried.answers("alone", "fields", field.group)
    return field.kind == "sample_rate" and not any(row.declared_rate for row in answers)


def _unconfirmed_voices(asked: Sequence[AskedField]) -> Iterator[AskedField]:
    return (field for field in asked if field.kind == "voice" and not (field.is_refused or field.changes_speaker))


def unconfirmed_voices(evidence: Evidence, clips: Sequence[Clip]) -> Iterator[tuple[str, Finding]]:
    """Sends a listener one clip of each voice that the server may have replaced by its default.

    A reference settles it, once the clip has been set against it. The run is pending until then.
    """
    by_id, has_reference = {clip.case.id: clip for clip in clips}, bool(evidence.arm.parsed().voice.reference)
    for field in _unconfirmed_voices([row for row in evidence.trials if isinstance(row, AskedField)]):
        if (clip := by_id.get(field.case_id)) is None or (has_reference and not clip.transcripts):
            continue
        if all(heard.voice is None or heard.voice.reference_distance is None for heard in clip.transcripts):
            message = f"the server may be ignoring {field.name}; is this the speaker that was asked for?"
            yield field.case_id, Finding(kind="voice_unconfirmed", message=message, start_s=0, end_s=clip.row.audio_s)
