"""The commands' side of the socket."""

from typing import Any
from urllib.parse import quote

import httpx
from pydantic import TypeAdapter

from campaign.daemon.models import Job, Schedule, Status, Submitted
from campaign.daemon.paths import socket_path
from campaign.support.errors import CampaignError

_PATIENCE_S = 60


class NoDaemon(CampaignError):
    pass


class Daemon:
    def __init__(self) -> None:
        transport = httpx.HTTPTransport(
            uds=str(socket_path()), verify=False, limits=httpx.Limits(max_keepalive_connections=0)
        )
        self._client = httpx.Client(
            transport=transport, base_url="http://daemon/v1", timeout=_PATIENCE_S, trust_env=False
        )

    def _ask(self, method: str, path: str, body: Any = None) -> Any:
        try:
            response = self._client.request(method, path, json=body)
        except httpx.ConnectError:
            raise NoDaemon("no daemon is running; start one with `campaign daemon --detach`") from None
        except httpx.HTTPError as error:
            raise NoDaemon(
                f"the daemon did not answer ({type(error).__name__}); check with `campaign status`"
            ) from None
        if response.status_code in (404, 409):
            raise CampaignError(response.json()["detail"])
        if not response.is_success:
            raise CampaignError(f"the daemon answered HTTP {response.status_code}; after an upgrade, restart it")
        return response.json()

    def status(self) -> Status:
        return Status.model_validate(self._ask("GET", "/status"))

    def tell(self, action: str) -> Status:
        """pause, resume or stop."""
        return Status.model_validate(self._ask("POST", f"/{action}"))

    def submit(self, submission: dict[str, Any]) -> Submitted:
        return Submitted.model_validate(self._ask("POST", "/jobs", submission))

    def find(self, name: str) -> Job | Schedule:
        return _ENTRY.validate_python(self._ask("GET", _route(name)))

    def cancel(self, name: str) -> Job | Schedule:
        return _ENTRY.validate_python(self._ask("POST", f"{_route(name)}/cancel"))


_ENTRY: TypeAdapter[Job | Schedule] = TypeAdapter(Job | Schedule)


def _route(name: str) -> str:
    """Whatever was typed stays one step of the path, for the daemon to refuse in its own words."""
    return "/jobs/" + quote(name.replace("/", " ").strip(".") or " ", safe="", errors="replace")
