"""Asks the host's other services whether they still answer. Each has a thread, so the guard never waits for one."""

import re
import socket
import threading
import time
from contextlib import suppress
from functools import cache
from typing import Any

from monitors.link import NeighbourProbe

_INTERVAL_S, _RETRY_S = 1.0, 0.25
_PROMPT_S = 0.5
_DRAIN_S, _MOST_BLOCKS = 0.1, 4  # an answer is read to its end if it is short, or the service would log a reset


def ask(neighbour: NeighbourProbe, *, must_react: bool = False) -> float:
    """Returns the seconds that one answer took to begin. Raises OSError for none, and for an HTTP status of 5xx.

    The kernel accepts connections even for a frozen process. One that `must_react` has to speak, or hang up when we do.
    """
    began = time.monotonic()
    with _connect(neighbour) as connection:
        if not neighbour.request:
            if must_react:
                _hang_up_and_wait(connection)
            return time.monotonic() - began
        connection.sendall(neighbour.request.encode())
        with connection.makefile("rb") as answer:
            line, took_s = answer.readline(200), time.monotonic() - began
            connection.settimeout(_DRAIN_S)
            with suppress(OSError):
                all(answer.read1(65536) for _ in range(_MOST_BLOCKS))
    if not (status := re.match(rb"HTTP/[\d.]+ (\d{3})", line)):
        raise OSError("its answer is not HTTP; for another protocol, write tcp://HOST:PORT")
    if int(status[1]) >= 500:
        raise OSError(f"it gives HTTP {int(status[1])}")
    return took_s


def _hang_up_and_wait(connection: socket.socket) -> None:
    try:
        connection.shutdown(socket.SHUT_WR)
        connection.recv(4096)
    except TimeoutError:
        raise
    except OSError:  # a reset is a reaction too
        pass


def _reacts(neighbour: NeighbourProbe) -> bool:
    """Whether a service that is not asked in HTTP notices when we hang up, as nearly all do."""
    with suppress(OSError):
        ask(neighbour._replace(timeout_s=_PROMPT_S), must_react=True)
        return True
    return False


def _connect(neighbour: NeighbourProbe) -> socket.socket:
    connection = socket.create_connection((neighbour.host, neighbour.port), neighbour.timeout_s)
    if neighbour.is_encrypted:
        return _tls_context(neighbour.is_remote).wrap_socket(connection, server_hostname=neighbour.host)  # type: ignore[no-any-return]
    return connection


@cache
def _tls_context(checks_certificates: bool) -> Any:
    """A service on this host seldom has a certificate for its loopback address."""
    import ssl

    if checks_certificates:
        return ssl.create_default_context()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


class NeighbourWatch:
    """One neighbour, asked about once a second from now on."""

    def __init__(self, neighbour: NeighbourProbe) -> None:
        self.neighbour = neighbour
        self._waiting_since: float | None = None  # when the first question with no answer yet was put
        self._last_answered = 0.0  # when the last question that had one was put
        self._latencies_s: list[float] = []
        self._hurry = threading.Event()
        if neighbour.is_encrypted:
            _tls_context(neighbour.is_remote)  # loaded before the baseline
        threading.Thread(target=self._keep_asking, daemon=True).start()

    def _keep_asking(self) -> None:
        must_react = not self.neighbour.request and _reacts(self.neighbour)
        while True:
            asked_at = time.monotonic()
            self._waiting_since = self._waiting_since or asked_at
            try:
                self._latencies_s.append(ask(self.neighbour, must_react=must_react))
            except OSError:
                time.sleep(_RETRY_S)
                continue
            self._waiting_since, self._last_answered = None, asked_at
            self._hurry.clear()
            self._hurry.wait(_INTERVAL_S)

    def silent_s(self, now: float) -> float:
        since = self._waiting_since
        return 0 if since is None else round(max(0, now - since), 3)

    def has_answered_since(self, moment: float) -> bool:
        """Whether it has answered a question put after `moment`. If not, the next is put at once."""
        if self._last_answered < moment:
            self._hurry.set()
        return self._last_answered >= moment

    def reading(self, now: float) -> dict[str, float | None]:
        """Its part of a row of the trace, with the slowest answer since the last."""
        latencies_s = [self._latencies_s.pop() for _ in range(len(self._latencies_s))]
        latency_ms = round(1000 * max(latencies_s), 2) if latencies_s else None
        return {"latency_ms": latency_ms, "silent_s": self.silent_s(now)}
