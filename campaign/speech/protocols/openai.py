"""`openai`: OpenAI's speech endpoint, which is `json` with a known route and text field."""

from campaign.speech.protocols.plain_http import JsonEngine


class OpenAiEngine(JsonEngine):
    default_path = "/v1/audio/speech"
    default_text_field = "input"
