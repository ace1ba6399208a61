"""The connection to a Dask scheduler: which workers are there, and a call to one of them."""

import asyncio
import json
import logging
import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from campaign._version import __version__
from campaign.execution.fleet import agent
from campaign.support.errors import CampaignError

_CONNECT_S = 10
_SILENCE_S = 120
_NOISY = ("distributed", "tornado", "asyncio")


class Tls(NamedTuple):
    ca_file: Path | None
    cert: Path | None
    key: Path | None


class WorkerLost(Exception):
    """A worker left the cluster, or fell silent."""


@dataclass(eq=False)
class Worker:
    address: str
    name: str
    labels: frozenset[str]
    gone: asyncio.Event = field(default_factory=asyncio.Event)
    _facts: agent.HostFacts | None = None

    def admit(self, facts: agent.HostFacts) -> None:
        """Accept it as fit for runs."""
        self._facts = facts

    @property
    def is_usable(self) -> bool:
        return self._facts is not None and not self.gone.is_set()

    @property
    def facts(self) -> agent.HostFacts:
        assert self._facts is not None
        return self._facts

    @property
    def kind(self) -> str:
        return f"{'+'.join(sorted(self.labels))} ({self.facts.hardware})" if self.labels else self.facts.hardware


class Cluster:
    def __init__(self, client: Any, address: str) -> None:
        self._client, self.address = client, address
        self.workers: dict[str, Worker] = {}

    def usable(self) -> list[Worker]:
        return [worker for worker in self.workers.values() if worker.is_usable]

    async def newcomers(self) -> list[Worker]:
        """The workers that have joined since the last call. Those that have left are marked as gone."""
        try:
            listed = (await asyncio.wait_for(self._identity(), _SILENCE_S))["workers"]
        except Exception as error:  # a closed client fails in several ways
            raise CampaignError(
                f"the scheduler at {self.address} was lost ({_reason(error)}); when it is back, run the sweep again"
            ) from None
        for address in [address for address, w in self.workers.items() if address not in listed or w.gone.is_set()]:
            self.workers.pop(address).gone.set()
        new = [
            Worker(address, str(facts["name"]), frozenset(facts["resources"]))
            for address, facts in listed.items()
            if address not in self.workers and facts.get("status", "running") in ("running", "paused")
        ]
        self.workers |= {worker.address: worker for worker in new}
        return new

    async def _identity(self) -> dict[str, Any]:
        found: dict[str, Any] = await self._client.scheduler.identity()
        return found

    async def ask(self, worker: Worker, call: str, *arguments: object) -> Any:
        """Call a function of `agent` on the worker, once. Raises CampaignError if it refuses, or WorkerLost."""
        request = json.dumps({"version": __version__, "call": call, "arguments": arguments})
        asking = asyncio.ensure_future(self._client.run(agent.answer, request, workers=[worker.address]))
        leaving = asyncio.ensure_future(worker.gone.wait())
        try:
            await asyncio.wait((asking, leaving), timeout=_SILENCE_S, return_when=asyncio.FIRST_COMPLETED)
            if not asking.done():
                raise WorkerLost("it left the cluster" if leaving.done() else f"it was silent for {_SILENCE_S} s")
            reply = json.loads(asking.result()[worker.address])
        except (ImportError, AttributeError):
            raise CampaignError(f"it lacks campaign {__version__}; install campaign-runner[fleet] there") from None
        except (OSError, KeyError):
            raise WorkerLost("its connection broke") from None
        except WorkerLost:
            raise
        except Exception as error:
            raise CampaignError(f"it failed: {_reason(error)}") from None
        finally:
            asking.cancel()
            leaving.cancel()
        if "error" in reply:
            raise CampaignError(reply["error"])
        return reply["value"]


def _reason(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return " ".join(str(error).split()).rpartition(">: ")[2][:200] or type(error).__name__


def _silence_dask() -> None:
    """Turn off each of Dask's loggers, as some have levels of their own. A failure that matters is an error."""
    for name in [*_NOISY, *logging.root.manager.loggerDict]:
        if name.partition(".")[0] in _NOISY:
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    warnings.filterwarnings("ignore", module="distributed")  # its own versions may differ; ours are compared


def _secured(address: str, tls: Tls) -> tuple[str, Any]:
    """The address with its scheme, and Dask's `Security` for it."""
    from distributed import Security

    files = {"tls_ca_file": tls.ca_file, "tls_client_cert": tls.cert, "tls_client_key": tls.key}
    for path in filter(None, files.values()):
        if not path.is_file():
            raise CampaignError(f"there is no file {path}; check the --tls options")
    if any(tls) and "://" not in address:
        address = f"tls://{address}"
    if any(tls) and not address.startswith("tls://"):
        raise CampaignError(f"--cluster {address}: with the --tls options, the address starts with tls://")
    security: Any = Security(**{name: str(path) for name, path in files.items() if path})  # type: ignore[no-untyped-call]
    if address.startswith("tls://") and not (security.tls_ca_file and security.tls_client_cert):  # nor in Dask's config
        raise CampaignError(f"{address} needs a certificate; pass --tls-ca-file, --tls-cert and --tls-key")
    return address, security


@asynccontextmanager
async def connected(address: str, tls: Tls) -> AsyncIterator[Cluster]:
    try:
        from distributed import Client
    except ImportError:
        raise CampaignError(
            "--cluster needs the 'fleet' extra; install campaign-runner[fleet] the way that you installed campaign"
        ) from None
    _silence_dask()
    address, security = _secured(address, tls)
    client = None
    try:
        try:
            client = Client(address, asynchronous=True, timeout=_CONNECT_S, security=security, set_as_default=False)  # type: ignore[no-untyped-call]
            await asyncio.wait_for(client, 2 * _CONNECT_S)
        except Exception as error:  # of sockets, of TLS, or of Dask's reading of the address
            raise CampaignError(
                f"no Dask scheduler answered at {address} ({_reason(error)}); check the address, like "
                "tcp://10.0.0.5:8786, and for tls:// the --tls-ca-file, --tls-cert and --tls-key options"
            ) from None
        yield Cluster(client, address)
    finally:
        if client:
            with suppress(Exception):
                await asyncio.wait_for(client.close(), _CONNECT_S)  # type: ignore[no-untyped-call]
