"""Who may use the page: whoever has the token, by one of our own names, and not by way of another site."""

import hmac
import ipaddress
import os
import re
import socket
from contextlib import suppress
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from campaign.support.errors import CampaignError
from campaign.support.privacy import host_names

_HOST_HEADER = re.compile(r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::[0-9]{1,5})?")
_TCP_TABLES = ("/proc/net/tcp", "/proc/net/tcp6")
_ESTABLISHED = "01"
_SAFEGUARDS = {
    b"content-security-policy": b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    b"media-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    b"x-content-type-options": b"nosniff",
    b"referrer-policy": b"same-origin",
    b"cross-origin-resource-policy": b"same-origin",  # to a cookie, another port of this host is the same site
    b"cross-origin-opener-policy": b"same-origin",
    b"cache-control": b"no-store",
}


class Gatekeeper:
    """Checks the host name, origin and token of every request. It stands before the routes, so none is left open."""

    def __init__(self, app: ASGIApp, *, token: str, host: str, port: int, shown_by: str = "campaign status") -> None:
        self._app, self._token, self._host = app, token, host
        self._cookie = f"campaign_{port}"  # browsers share cookies between the ports of a host
        self._needs_token = f"This page needs its token. Open the address that `{shown_by}` shows.\n"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_SAFEGUARDS.items()]
            await send(message)

        if scope["type"] == "http":
            answer = self._own_answer(Request(scope)) or self._app
            await answer(scope, receive, send_guarded)
        elif scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        else:
            await send({"type": "websocket.close"})

    def _own_answer(self, request: Request) -> Response | None:
        """A refusal or a redirect. None lets the request through."""
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        if not is_our_name(host, bound_to=self._host):
            return PlainTextResponse("This page does not go by that host name.\n", 403)
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return PlainTextResponse("Requests from other sites are refused.\n", 403)
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and self._is_token(bearer):
            return None
        only_reads = request.method in ("GET", "HEAD")
        if only_reads and self._is_token(request.query_params.get("token")):
            return self._admit(request)
        cookie = request.cookies.get(self._cookie)
        if not (cookie and _is_same(cookie, self._cookie_for(request))):
            return PlainTextResponse(self._needs_token, 401, {"www-authenticate": "Bearer"})
        if origin is None and not only_reads:  # a browser sends its cookie unasked, so that alone shows no intent
            return PlainTextResponse("A change needs an Origin header, or the token as a Bearer header.\n", 403)
        return None

    def _is_token(self, offered: str | None) -> bool:
        return _is_same(offered, self._token)

    def _cookie_for(self, request: Request) -> str:
        """A pass for this visitor alone, as their browser also sends it to other people's servers on this host."""
        return hmac.new(self._token.encode(), _visitor(request).encode(), "sha256").hexdigest()

    def _admit(self, request: Request) -> Response:
        """Swaps the token in the address, where history and screenshots would keep it, for a cookie."""
        path = "/" + quote(request.scope["path"].lstrip("/"))  # two slashes would name another host
        query = request.url.remove_query_params("token").query
        response = RedirectResponse(f"{path}?{query}" if query else path, 303)
        # Strict would withhold it on this very redirect when the link was clicked on another site.
        response.set_cookie(self._cookie, self._cookie_for(request), httponly=True, samesite="lax")
        return response


def _is_same(offered: str | None, secret: str) -> bool:
    return bool(offered) and hmac.compare_digest(str(offered).encode(errors="replace"), secret.encode())


def _visitor(request: Request) -> str:
    """The address that a request came from and, if that is this Linux host, the user who sent it."""
    if request.client is None:  # it has hung up
        return ""
    host, port = request.client
    return f"{host} {_owner_of_socket(host, port, to_port=request.scope['server'][1])}"


def _owner_of_socket(host: str, port: int, to_port: int) -> str | None:
    """The uid of this host's open TCP socket at that address. psutil gives no owner for another user's."""
    packed = ipaddress.ip_address(host).packed
    address = "".join(f"{word:08X}" for word in memoryview(packed).cast("I"))
    for table in _TCP_TABLES:  # an IPv6 socket can reach an IPv4 address too
        with suppress(OSError), open(table) as rows:
            for _, local, remote, state, _, _, _, uid, *_ in map(str.split, rows):
                is_the_pair = local.endswith(f"{address}:{port:04X}") and remote.endswith(f":{to_port:04X}")
                if is_the_pair and state == _ESTABLISHED:
                    return uid
    return None


def bind(host: str, port: int) -> socket.socket:
    """A listening socket, or a CampaignError that says why there can be none."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise CampaignError(f"--http {host}:{port}: {reason}; choose another address") from None


def address_with_token(host: str, port: int, token: str) -> str:
    """The address for the user to open. A page that is bound to every interface is shown at loopback."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    shown = f"[{host}]" if ":" in host else host
    return f"http://{shown}:{port}/?token={token}"


def is_our_name(host_header: str, *, bound_to: str) -> bool:
    """Whether a Host header names this machine, on any port, as that may be a tunnel's.

    This stops DNS rebinding, which needs a name that its owner can point at us.
    """
    if not (match := _HOST_HEADER.fullmatch(host_header)):
        return False
    name = match["address"] or match["name"]
    if name in ("localhost", bound_to.lower()):
        return True
    address, bound = _address(name), _address(bound_to)
    if bound and bound.is_unspecified:
        return address is not None or name in host_names()
    return address is not None and address.is_loopback


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name.strip("[]"))
    except ValueError:
        return None
