"""What turns a clip into text: faster-whisper here, or an OpenAI-compatible server. Neither is told what to hear."""

import io
import os
import re
import time
from collections.abc import Callable
from functools import cached_property
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any, Protocol
from urllib.parse import urlsplit

import httpx
import soundfile
from pydantic import BaseModel

from campaign.arms.transcription import Transcription
from campaign.quality.acoustic.wav2vec2 import Floats
from campaign.quality.transcription.whisper_files import find_model, loadable
from campaign.support.errors import CampaignError
from campaign.support.privacy import SHORTEST_SECRET, anonymous_text
from monitors.sizes import MIB

ENDPOINT_MODEL = "whisper-1"
_ROUTE = "/audio/transcriptions"
_LONGEST_WAIT_S = 300
_TIMEOUT = httpx.Timeout(_LONGEST_WAIT_S, connect=10)
_LARGEST_ANSWER_BYTES = MIB
_WHISPER_CODES: dict[str | None, str] = {"fil": "tl", "jv": "jw", "nb": "no"}  # where its own are not the standard
# One temperature, so that the same audio gives the same words; no carried context, which makes Whisper loop.
_DECODING = {"beam_size": 5, "temperature": 0, "condition_on_previous_text": False}
_PADDING_S = 4  # measured on the default model only; any other gets Whisper's whole window


class Recogniser(Protocol):
    """Turns a 16 kHz WAV file into text."""

    identity: dict[str, Any]  # published, and the same whenever the same clip would be heard the same

    def hear(self, wav: bytes, *, name: str, language: str | None) -> str: ...

    def cost_of(self, samples: Floats, *texts: str) -> list[float] | None:
        """How unlikely each English text is for a clip, in nats, or None if it cannot say."""


def require_extra(settings: Transcription) -> None:
    """Raises unless the libraries for these settings are installed."""
    local = () if settings.endpoint else ("faster_whisper",)
    aligning = ("num2words", "onnx", "onnxruntime", "safetensors")
    scoring = ("jellyfish", "jiwer", "langcodes", "language_data", "rapidfuzz", "text_to_num", "whisper_normalizer")
    if not all(map(find_spec, (*scoring, *aligning, *local, "speechmos"))):
        raise CampaignError(
            "transcribing needs the 'quality' extra; install campaign-runner[quality] the way that you installed "
            'campaign, as in: pipx install --force ".[quality]" or pip install ".[quality]"'
        )


def choose_recogniser(settings: Transcription, tell: Callable[[str], None]) -> Recogniser:
    require_extra(settings)
    return RemoteRecogniser(settings) if settings.endpoint else LocalWhisper(settings.model, tell)


class LocalWhisper:
    """faster-whisper on this machine's CPU. The model loads at the first clip."""

    def __init__(self, model: str | None, tell: Callable[[str], None]) -> None:
        files = find_model(model)
        self._files, self._tell = files, tell
        self._padding_s = _PADDING_S if files.is_default else None
        self.identity: dict[str, Any] = {
            "engine": "faster-whisper",
            "model": files.name,
            "revision": files.revision,
            "sha256": files.sha256[files.weights],
            "versions": {package: version(package) for package in ("faster-whisper", "ctranslate2")},
            "settings": {"compute_type": "int8", **_DECODING, "padding_s": self._padding_s},
        }

    @cached_property
    def _model(self) -> Any:
        from campaign.quality.transcription.whisper_model import Whisper

        folder = loadable(self._files, self._tell)
        try:
            return Whisper(folder, _DECODING, self._padding_s)
        except Exception as error:  # the tokenizer raises nothing narrower
            raise CampaignError(f"the recogniser {self._files.name} does not load: {error}") from None

    def hear(self, wav: bytes, *, name: str, language: str | None) -> str:
        known = self._model.supported_languages
        language = _WHISPER_CODES.get(language, language)
        if language not in (None, "en") and known == ["en"]:
            raise CampaignError(f"{self._files.name} knows only English, and {name} is in {language!r}; try --model")
        samples, _ = soundfile.read(io.BytesIO(wav), dtype="float32")
        return str(self._model.hear(samples, language if language in known else None))

    def cost_of(self, samples: Floats, *texts: str) -> list[float] | None:
        costs: list[float] | None = self._model.cost_of(samples, texts)
        return costs


class RemoteRecogniser:
    """A server with OpenAI's `/audio/transcriptions`."""

    def __init__(self, settings: Transcription) -> None:
        assert settings.endpoint
        self._url = transcription_url(settings.endpoint)
        self._model, self._key = settings.model or ENDPOINT_MODEL, _api_key(settings.api_key_env)
        self.identity: dict[str, Any] = {
            "engine": "endpoint",
            "endpoint": anonymous_text(self._url),
            "model": anonymous_text(self._model),
            "revision": None,
            "sha256": None,  # nothing proves what a server has loaded
        }

    @cached_property
    def _client(self) -> httpx.Client:
        headers = {"Accept-Encoding": "identity"} | ({"Authorization": f"Bearer {self._key}"} if self._key else {})
        limits = httpx.Limits(max_keepalive_connections=0)
        return httpx.Client(headers=headers, timeout=_TIMEOUT, limits=limits, trust_env=False)

    def hear(self, wav: bytes, *, name: str, language: str | None) -> str:
        fields = {"model": self._model, "response_format": "json", "temperature": "0"}
        language = _WHISPER_CODES.get(language, language)
        fields |= {"language": language} if language and len(language) == 2 else {}
        response, body = self._post(wav, name, fields)
        if not response.is_success:
            advice = "the key, named by --api-key-env" if response.status_code in (401, 403) else "the URL and --model"
            answer = f"HTTP {response.status_code}: {self._quote(body.decode(errors='replace'))}".removesuffix(": ")
            raise CampaignError(f"{self._url} refused {name} ({answer}); check {advice}")
        try:
            return self._masked(_EndpointAnswer.model_validate_json(body).text).strip()
        except ValueError:
            answer = self._quote(body.decode(errors="replace"))
            raise CampaignError(f'{self._url} should answer {{"text": ...}}, and said: {answer}') from None

    def cost_of(self, samples: Floats, *texts: str) -> None:
        return None

    def _post(self, wav: bytes, name: str, fields: dict[str, str]) -> tuple[httpx.Response, bytearray]:
        """Sends a clip, and reads an answer of bounded size and time."""
        body, deadline = bytearray(), time.monotonic() + _LONGEST_WAIT_S
        try:
            file = {"file": (f"{name}.wav", wav, "audio/wav")}
            with self._client.stream("POST", self._url, data=fields, files=file) as response:
                for block in response.iter_raw():
                    body += block
                    if len(body) > _LARGEST_ANSWER_BYTES:
                        raise CampaignError(f"{self._url} answered {name} with over 1 MiB, which is no transcript")
                    if time.monotonic() > deadline:  # httpx's own limit is for each read
                        raise httpx.ReadTimeout(f"the answer took over {_LONGEST_WAIT_S} s")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            reason = self._quote(f"{type(error).__name__}: {error}")
            raise CampaignError(f"{self._url} did not answer ({reason}); check that it is up") from None
        return response, body

    def _masked(self, text: str) -> str:
        return text.replace(self._key, "***") if self._key and len(self._key) >= SHORTEST_SECRET else text

    def _quote(self, text: str) -> str:
        return " ".join(self._masked(text).split())[:200]


class _EndpointAnswer(BaseModel):
    text: str


def transcription_url(endpoint: str) -> str:
    """The route's URL, from a server's address, an OpenAI base URL or the route itself."""
    if endpoint.endswith(_ROUTE):
        return endpoint
    return endpoint + ("" if urlsplit(endpoint).path else "/v1") + _ROUTE


def _api_key(variable: str | None) -> str | None:
    if variable is None:
        return None
    shown = variable if variable.isupper() else "that api_key_env names"  # it may be the key, typed in the wrong place
    if not (key := os.environ.get(variable, "").strip()):
        raise CampaignError(f"the transcription endpoint needs a key, and the variable {shown} is not set; export it")
    if not re.fullmatch(r"[ -~]+", key):
        raise CampaignError(f"the variable {shown} holds a character that no header can carry")
    return key
