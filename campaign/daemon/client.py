"""The client with which commands talk to the daemon, over its socket."""

import hmac
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import httpx
from pydantic import TypeAdapter

from campaign.daemon.models import Entrants, Job, Schedule, Status, Submitted
from campaign.daemon.paths import socket_path
from campaign.support.errors import CampaignError

if TYPE_CHECKING:  # `status` and `cancel` should not have to load these
    from campaign.daemon.timetable import Timetable
    from campaign.execution.request import RunRequest

_PATIENCE_S = 60


class NoDaemon(CampaignError):
    """No daemon is running, or it did not answer."""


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

    def control(self, action: str) -> Status:
        """Have the daemon `pause`, `resume` or `stop`."""
        return Status.model_validate(self._ask("POST", f"/{action}"))

    def submit(
        self, requests: "Sequence[RunRequest]", timetable: "Timetable | None" = None, *, rivals: Entrants | None = None
    ) -> Submitted:
        """Queue or schedule the requests, all or none. With `rivals`, they and the new jobs are one qualification."""
        for request in requests:
            request.require_storable()
        nonce = os.urandom(16).hex()
        submission = {
            "orders": [request.model_dump(mode="json") for request in requests],
            "timing": timetable and timetable.model_dump(mode="json"),
            "nonce": nonce,
            "secret_proofs": secret_proofs({name for request in requests for name in request.secrets}, nonce),
            "rivals": rivals and rivals.model_dump(),
        }
        return Submitted.model_validate(self._ask("POST", "/jobs", submission))

    def find(self, name: str) -> Job | Schedule:
        return _ENTRY.validate_python(self._ask("GET", _route(name)))

    def cancel(self, name: str) -> Job | Schedule:
        return _ENTRY.validate_python(self._ask("POST", f"{_route(name)}/cancel"))


_ENTRY: TypeAdapter[Job | Schedule] = TypeAdapter(Job | Schedule)


def secret_proofs(names: Iterable[str], nonce: str) -> dict[str, str]:
    """An HMAC of each variable that is set, so that two processes can compare secrets without sending one."""
    values = {name: os.fsencode(os.environ[name]) for name in names if os.environ.get(name)}
    return {name: hmac.new(nonce.encode(), value, "sha256").hexdigest() for name, value in values.items()}


def _route(name: str) -> str:
    """The path for an id. Whatever was typed stays one step of it, for the daemon to refuse in its own words."""
    return "/jobs/" + quote(name.replace("/", " ").strip(".") or " ", safe="", errors="replace")
