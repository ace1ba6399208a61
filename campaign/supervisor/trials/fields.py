"""`fields`: find what the requests ask for, then send another speed and a made-up voice to see whether they matter."""

import asyncio
import io
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import soundfile

from campaign.assessment.trials.fields import CONTAINERS, is_clearly_heeded, speed_effects
from campaign.corpora.corpus import Case
from campaign.evidence.trials import AskedField, FieldKind
from campaign.speech.engine import Body
from campaign.speech.timbre import are_other_speakers, profile_of
from campaign.supervisor.trials.session import TrialAnswer, TrialSession

_NAMES: dict[FieldKind, str] = {  # of the end of a dotted path, in lower case and without underscores
    "format": r"(response|output|audio)?format|mediatype",
    "sample_rate": r"samplerate",
    "speed": r"speed(factor|ratio|scale)?|(speaking|speech)?rate|tempo|(length|duration)scale",
    "voice": r"(voice|speaker|spk)(\.?(id|name))?",
}
_MOST_SPEEDS = 2  # that are tried for one field, in a corpus whose cases have their own
_MOST_PAIRS, _USUAL_S = 5, 30
_TO_TELL_SPEAKERS = 100  # characters, for about six seconds
_SPEED_STEP = 1.5
_MADE_UP_PATIENCE, _LEAST_PATIENCE_S = 10, 10  # a server may look for the voice, and is not waited for


class _Field(NamedTuple):
    kind: FieldKind
    path: tuple[str, ...]
    value: Any
    case: Case

    def set_to(self, value: Any) -> Body:
        """The change to a body that gives this field another value."""
        for key in reversed(self.path):
            value = {key: value}
        return dict(value)


async def run(session: TrialSession) -> None:
    for group, field in enumerate(await asyncio.to_thread(_fields_asked_for, session)):
        name = session.server.quote(".".join(field.path))
        earlier = [each for each in session.tried.of_kind(AskedField) if each.name == name]
        if any(each.is_refused for each in earlier) or (field.kind == "speed" and len(earlier) >= _MOST_SPEEDS):
            continue  # a server that refuses a made-up voice has every voice that it took
        row = AskedField(
            trial=session.name,
            kind=field.kind,
            name=name,
            case_id=field.case.id,
            value=None if field.kind == "voice" else field.value,
            group=group,
        )
        if field.kind == "speed":
            row = await _try_speed(session, field, row)
        elif field.kind == "voice":  # one that there is no time to try goes to a listener
            row = await _try_voice(session, field, row) if session.has_time(patiently=True) else row
        else:
            await session.send(
                session.fresh.of_length(session.short_length // 2, like=field.case), "alone", group=group
            )
        session.add(row)


def _fields_asked_for(session: TrialSession) -> list[_Field]:
    """Each value of each field that can be tried, with the first case that asks for it."""
    bodies = replace(session.workload.bodies, send_files_as="path")  # so that no file is read
    found: dict[object, _Field] = {}
    for case in session.workload.cases:
        for path, value in _leaves(bodies.for_case(case)):
            if (kind := _kind_of(path)) and (asked := _as_asked(kind, value)):
                found.setdefault((path, asked), _Field(kind, path, asked, case))
    return list(found.values())


def _leaves(body: Body, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in body.items():
        yield from _leaves(value, (*path, key)) if isinstance(value, dict) else [((*path, key), value)]


def _kind_of(path: tuple[str, ...]) -> FieldKind | None:
    name = ".".join(path).lower().replace("_", "")
    kind = next((kind for kind, pattern in _NAMES.items() if re.fullmatch(rf"(.*\.)?({pattern})", name)), None)
    describes_an_input = re.search(r"(ref|prompt|input|voice|speaker)[^.]*\.", name)  # like `reference.format`
    return None if describes_an_input and kind in ("format", "sample_rate") else kind


def _as_asked(kind: FieldKind, value: Any) -> str | float | None:
    """The value, or None if it cannot be tried. A server that ignores them gives speed 1 and speaker 0 too."""
    if kind == "format":
        return value.lower() if isinstance(value, str) and value.lower() in CONTAINERS else None
    if kind == "voice":
        return value if type(value) in (str, int) and str(value) != "0" else None
    number = float(value) if re.fullmatch(r"\d{1,6}(\.\d+)?", str(value), re.ASCII) else 0
    return number if (number >= 1000) == (kind == "sample_rate") and number != 1 else None


async def _try_speed(session: TrialSession, field: _Field, row: AskedField) -> AskedField:
    """Sends texts at both speeds, until the answer is clear. The other is towards 1, or beyond, so it is in range."""
    other = round(field.value / _SPEED_STEP if field.value > 1 else field.value * _SPEED_STEP, 2)
    row = row.model_copy(update={"other_value": other})
    for pair in range(_MOST_PAIRS):
        if is_clearly_heeded(speed_effects(session.tried, row)) or (pair > 1 and session.elapsed_s > _USUAL_S):
            break
        case = session.fresh.of_length(session.short_length, like=field.case)
        changes = field.set_to(round(other) if other > 20 else other)  # words a minute are whole numbers
        answer = await session.send(case, "other_speed", changes, group=row.group, excused="any")
        await session.send(case, "alone", group=row.group)
        if answer.row.failure:
            break
    return row


async def _try_voice(session: TrialSession, field: _Field, row: AskedField) -> AskedField:
    """Sends one text in a made-up voice, and then in the named one, which also shows that the server lives on.

    The name is random, and is no path, address or repository, so there is nothing that a server could fetch or load.
    It starts with no language's code, which eSpeak would take for a voice. A numbered speaker is set against number
    0, as a number out of range can crash a GPU's driver.
    """
    longest = max(len(case.text) for case in session.workload.cases)
    case = session.fresh.of_length(max(session.short_length, min(longest, _TO_TELL_SPEAKERS)), like=field.case)
    is_numbered = str(field.value).isdigit()
    changes = field.set_to(type(field.value)(0) if is_numbered else f"unlisted-voice-{os.urandom(4).hex()}")
    timeout_s = max(_LEAST_PATIENCE_S, _MADE_UP_PATIENCE * session.expected_s(len(case.text)))
    made_up = await session.send(case, "made_up_voice", changes, timeout_s, group=row.group, excused="any")
    named = await session.send(case, "alone", group=row.group)
    if made_up.row.failure:
        return row.model_copy(update={"is_refused": True})
    return row.model_copy(update={"changes_speaker": await asyncio.to_thread(_are_other_speakers, made_up, named)})


def _are_other_speakers(*answers: TrialAnswer) -> bool | None:
    first, second = (
        answer.wav and profile_of(soundfile.read(io.BytesIO(answer.wav), dtype="float32")[0]) for answer in answers
    )
    return are_other_speakers([first], [second]) if first and second else None
