"""Who may use a page: whoever has the token, by one of our own names, and not by way of another site.

No cookie opens a page, as a browser sends its cookies to every port of a host. It swaps the token for a pass, keeps
that in the storage of the page's own origin, and sends it in a header. `static/access.js` is that side.
"""

import hmac
import ipaddress
import os
import re
import socket
from contextlib import suppress
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from campaign.serving.static_files import static_text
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
    b"cross-origin-resource-policy": b"same-origin",
    b"cross-origin-opener-policy": b"same-origin",
    b"cache-control": b"no-store",
}


class Gatekeeper:
    """Checks the host name, origin and token of every request. It stands before the routes, so none is left open."""

    def __init__(self, app: ASGIApp, *, token: str, host: str, shown_by: str = "campaign status") -> None:
        self._app, self._token, self._host = app, token, host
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
        if scheme.lower() == "bearer" and (_is_same(bearer, self._token) or _is_same(bearer, self._pass_for(request))):
            return None
        path, query = request.scope["path"], request.query_params
        if request.method in ("GET", "HEAD"):
            if path.startswith("/static/") or _is_same(query.get("key"), key_to_file(self._token, path)):
                return None
            if _is_same(query.get("token"), self._token):
                return self._admit(request) if wants_a_page(request) else None
        challenge = {"www-authenticate": "Bearer"}
        if wants_a_page(request) and not scheme:  # a link sends no header, so a script asks again with the pass
            return HTMLResponse(static_text("campaign.serving", "enter.html"), 401, challenge)
        return PlainTextResponse(self._needs_token, 401, challenge)

    def _pass_for(self, request: Request) -> str:
        """A stand-in for the token that works for this visitor alone."""
        return _derived(self._token, f"pass {_visitor(request)}")

    def _admit(self, request: Request) -> Response:
        """Swaps the token in the address, where history and screenshots would keep it, for a pass."""
        path = "/" + quote(request.scope["path"].lstrip("/"))  # two slashes would name another host
        query = request.url.remove_query_params("token").query
        return RedirectResponse(f"{path}{'?' if query else ''}{query}#pass={self._pass_for(request)}", 303)


def wants_a_page(request: Request) -> bool:
    """Whether a person will see the answer, as opposed to a script."""
    return "text/html" in request.headers.get("accept", "")


def key_to_file(token: str, path: str) -> str:
    """The `key` with which this one path can be read. It is for an audio element, which can send no header."""
    return _derived(token, f"file {path}")


def _derived(token: str, purpose: str) -> str:
    return hmac.new(token.encode(), purpose.encode(errors="replace"), "sha256").hexdigest()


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
