"""When a server does not understand the arm's protocol, finds the one that would fit. The run has failed by then."""

import asyncio
import re
from contextlib import suppress

from campaign.arms.discovery import Discovery, wyoming_service
from campaign.speech.engine import Engine
from campaign.speech.failure import Failure
from campaign.supervisor.address import ServerAddress
from campaign.supervisor.guarded_server import unless_stopped
from campaign.support.errors import CampaignError
from campaign.support.privacy import anonymous_text
from monitors.owner import Stops

SPEAKS_WYOMING = 'the server speaks Wyoming; set request.protocol = "wyoming"'
_PATIENCE_S = 30.0
# A WebSocket on a route that has none is often refused with a bare 403.
_NO_SUCH_WAY = re.compile(r"HTTP (404|405|415|426|501|403$|(400|422).*(missing|required)|\d+, and no WebSocket)", re.I)
_ABOUT_A_FIELD = re.compile(r"model|voice|speaker", re.I)


async def hint_after(failure: Failure, address: ServerAddress, engine: Engine, stops: Stops) -> str:
    """What to add to the message of a first request that failed. It is empty unless the protocol seems to blame."""
    if failure.kind == "transport_error" and "http" in engine.url_schemes and not stops.any.is_set():
        return f"; {SPEAKS_WYOMING}" if await wyoming_service(address.host, address.port) else ""
    if _NO_SUCH_WAY.match(failure.message) and not _ABOUT_A_FIELD.search(failure.message):
        return await fitting_way(address, engine, stops)
    return ""


async def fitting_way(address: ServerAddress, engine: Engine, stops: Stops) -> str:
    """Tries the usual routes, and words the one that works. Another host's server may charge, so it is not tried."""
    hint = "; `campaign init NAME --from URL` tries the usual routes of a running server"

    async def search() -> None:
        nonlocal hint
        discovery = Discovery(address.url, engine.settings.headers, quote=lambda _: "", tell=lambda _: None)
        with suppress(CampaignError, TimeoutError):
            async with asyncio.timeout(_PATIENCE_S):
                found = await discovery.find(but_not=(type(engine), engine.settings.request.path))
            url = "" if found.url == address.url else f", and its url is {found.url}"
            hint = anonymous_text(f"; the server speaks when [request] has {', '.join(found.settings)}{url}")

    if not (address.is_remote or stops.any.is_set()):
        await unless_stopped(search(), stops)
    return hint
