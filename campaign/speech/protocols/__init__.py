"""The protocols that an arm's `request.protocol` can name.

To add one, write a module here with a subclass of `speech.engine.Engine`, list it below, and run `make schemas`.
"""

import pkgutil
from functools import cache

from campaign.speech.engine import Engine

PROTOCOLS = {
    "openai": "campaign.speech.protocols.openai:OpenAiEngine",
    "json": "campaign.speech.protocols.plain_http:JsonEngine",
    "form": "campaign.speech.protocols.plain_http:FormEngine",
    "get": "campaign.speech.protocols.plain_http:GetEngine",
    "text": "campaign.speech.protocols.plain_http:TextEngine",
    "openai-ws": "campaign.speech.protocols.openai_ws:OpenAiWebSocketEngine",
    "codec-ws": "campaign.speech.protocols.codec_ws:CodecWebSocketEngine",
    "wyoming": "campaign.speech.protocols.wyoming:WyomingEngine",
    "command": "campaign.speech.protocols.command:CommandEngine",
}


@cache
def engine_for(protocol: str) -> type[Engine]:
    """Imports the protocol's module, so that nobody pays for one that their arm does not use."""
    engine: type[Engine] = pkgutil.resolve_name(PROTOCOLS[protocol])
    return engine
