"""Which recogniser hears a run: the one that its arm froze, unless the command names another."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from pydantic import ValidationError

from campaign.arms.transcription import Transcription
from campaign.corpora.corpus import Case
from campaign.quality.transcription.recognisers import ENDPOINT_MODEL, transcription_url
from campaign.quality.transcription.whisper_files import DEFAULT_MODEL, LARGER_MODEL
from campaign.support.errors import CampaignError
from campaign.support.privacy import anonymous_text
from campaign.support.secret_values import MASK
from campaign.support.validation import describe

_SOUTH_ASIAN_LETTER = re.compile(r"(?=[^\W\d])[\u0900-\u0dff]")  # Devanagari to Sinhala


class RecogniserOverrides(NamedTuple):
    """The options of `campaign transcribe` that choose a recogniser."""

    model: str | None = None
    endpoint: str | None = None
    api_key_env: str | None = None
    local: bool = False


def settings_for(frozen: Transcription, overrides: RecogniserOverrides, *, is_own_run: bool) -> Transcription:
    """The arm's settings, with the command's options laid over them.

    An arm's model and key belong to its endpoint, so neither follows the audio to another.
    """
    endpoint = None if overrides.local else overrides.endpoint or frozen.endpoint
    is_masked = endpoint and ("<" in endpoint or MASK in endpoint)
    if endpoint and not overrides.endpoint and (is_masked or not is_own_run):
        why = "which hides a name or key" if is_own_run else "and a run that others signed cannot choose where to send"
        raise CampaignError(f"the arm names the endpoint {endpoint}, {why}; pass --endpoint, or --local")
    is_same_endpoint = _stored_url(_checked(endpoint=endpoint)) == _stored_url(frozen)
    inherited = frozen if is_same_endpoint else Transcription()
    return _checked(
        endpoint=endpoint,
        model=overrides.model or inherited.model,
        api_key_env=overrides.api_key_env or (inherited.api_key_env if is_own_run else None),
    )


def for_corpus(settings: Transcription, cases: Iterable[Case]) -> Transcription:
    """With the larger default model, if none is named and a text needs it. The usual one writes Hindi as Urdu."""
    if settings.model or settings.endpoint or not any(_SOUTH_ASIAN_LETTER.search(case.text) for case in cases):
        return settings
    return settings.model_copy(update={"model": LARGER_MODEL})


def is_as_frozen(settings: Transcription, frozen: Transcription) -> bool:
    """Whether these settings name the recogniser that the arm was frozen with."""
    return (_stored_url(settings), _stored_model(settings)) == (_stored_url(frozen), _stored_model(frozen))


def _stored_url(settings: Transcription) -> str | None:
    """The endpoint's URL as `arm.json` spells it, without this machine's names. None for a local model."""
    return settings.endpoint and _as_stored(transcription_url(settings.endpoint))


def _stored_model(settings: Transcription) -> str:
    return _as_stored(settings.model or (ENDPOINT_MODEL if settings.endpoint else DEFAULT_MODEL))


def _as_stored(text: str) -> str:
    return text if "<host>" in text or "<user>" in text else anonymous_text(text)


def _checked(**keys: str | None) -> Transcription:
    try:
        return Transcription.model_validate(keys)
    except ValidationError as error:
        raise CampaignError(describe(error)) from None
