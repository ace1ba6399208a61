"""Clips with their cases in, transcripts out. Nothing here knows of a run's folder."""

import io
from collections.abc import Callable
from functools import partial
from threading import Lock
from typing import Any, NamedTuple

import soundfile
import soxr

from campaign.arms.transcription import Transcription, is_folder
from campaign.assessment.words import next_speed
from campaign.corpora.corpus import Case
from campaign.evidence.alignment import Rehearing
from campaign.evidence.steps import Transcript
from campaign.quality.acoustic.damage import damage_peaks
from campaign.quality.acoustic.wav2vec2 import MODEL, Wav2Vec2
from campaign.quality.transcription.recognisers import choose_recogniser
from campaign.support.errors import CampaignError
from campaign.support.files import sha256_of


class SpokenClip(NamedTuple):
    case: Case
    request_id: str
    wav: bytes  # mono, at 16 kHz


class ClipTranscriber:
    """A recogniser, and wav2vec2 for the letters and the damage. Both are fetched at once, and load when first used."""

    def __init__(self, settings: Transcription, tell: Callable[[str], None], *, aligns: bool = True) -> None:
        self.recogniser = choose_recogniser(settings, tell)
        self.wav2vec2 = _wav2vec2(settings, tell) if aligns else None
        self._hears_again = not settings.endpoint  # which may charge for each clip
        self._scoring = Lock()  # the models may work on several clips at once, and the libraries of text may not

    @property
    def identity(self) -> dict[str, Any]:
        """All that decides a clip's transcript."""
        from campaign.quality.words.flags import FLAG_RULES_VERSION

        aligner = self.wav2vec2 and self.wav2vec2.identity
        return self.recogniser.identity | {"flag_rules": FLAG_RULES_VERSION, "aligner": aligner}

    def recognise(self, clip: SpokenClip) -> str:
        from campaign.quality.words.tokens import language_of

        return self.recogniser.hear(clip.wav, name=clip.request_id, language=language_of(clip.case))

    def transcript(self, clip: SpokenClip, heard: str | None = None) -> Transcript:
        """Hears and measures a clip. `heard` is what `recognise` gave for it, if that is known."""
        transcript = self._heard_once(clip, heard)
        while self._hears_again and (speed := next_speed(transcript)):
            again = self._heard_once(clip._replace(wav=_played_at(speed, clip.wav)))
            alignment = again.alignment and again.alignment.model_copy(update={"words": []})
            rehearings = [*transcript.rehearings, Rehearing(speed=speed, heard=again.heard, alignment=alignment)]
            transcript = transcript.model_copy(update={"rehearings": rehearings})
        return transcript

    def _heard_once(self, clip: SpokenClip, heard: str | None = None) -> Transcript:
        from campaign.quality.words.scoring import score  # it needs the extra, which is now known to be there

        samples, rate = soundfile.read(io.BytesIO(clip.wav), dtype="float32")
        heard = self.recognise(clip) if heard is None else heard
        hearing = self.wav2vec2.hear(samples) if self.wav2vec2 else None
        with self._scoring:
            scored = score(
                clip.case,
                heard,
                request_id=clip.request_id,
                audio_sha256=sha256_of(io.BytesIO(clip.wav)),
                audio_s=len(samples) / rate,
                log_probs=hearing.log_probs if hearing else None,
                cost_of=partial(self.recogniser.cost_of, samples),
            )
        return scored.model_copy(update={"damage": damage_peaks(hearing.damage)}) if hearing else scored


def _played_at(speed: float, wav: bytes) -> bytes:
    (samples, rate), played = soundfile.read(io.BytesIO(wav), dtype="float32"), io.BytesIO()
    soundfile.write(played, soxr.resample(samples, rate * speed, rate).clip(-1, 1), rate, format="WAV")
    return played.getvalue()


def _wav2vec2(settings: Transcription, tell: Callable[[str], None]) -> Wav2Vec2 | None:
    """The model. Where the recogniser is set up to need no download, a machine that cannot fetch it goes without."""
    try:
        return Wav2Vec2(tell)
    except CampaignError as error:
        if not (settings.endpoint or is_folder(settings.model or "")):
            raise
        tell(f"going on without {MODEL}, and the assessment will say what that leaves unjudged: {error}")
        return None
