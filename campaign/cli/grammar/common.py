"""What several commands take."""

import argparse
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Protocol

Parser = argparse.ArgumentParser
Option = Callable[[Parser], object]


class AddCommand(Protocol):
    def __call__(self, name: str, handler: str, summary: str, *options: Option) -> None:
        """`handler` names the function, in `campaign.cli`, that carries it out."""


def option(*names: str, **settings: Any) -> Option:
    return lambda parser: parser.add_argument(*names, **settings)


def path(typed: str) -> Path:
    return Path(os.path.expanduser(typed))


def address(typed: str) -> tuple[str, int]:
    host, _, port = typed.rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) < 65536):
        raise argparse.ArgumentTypeError(f"{typed!r} should be PORT or HOST:PORT, like 127.0.0.1:8765")
    return host.strip("[]") or "127.0.0.1", int(port)


def _assignment(typed: str) -> tuple[str, str]:
    name, equals, value = typed.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{typed!r} should be NAME=VALUE")
    return name, value


def _overrides(parser: Parser) -> None:
    add = partial(parser.add_argument, dest="set", action="append", default=[])
    add("--set", type=_assignment, metavar="KEY=VALUE", help="override a key of the arm, like request.body.speed=1.2")
    add("--unset", type=lambda key: (key, None), metavar="KEY", help="leave a key of the arm out")


SET: Option = _overrides
ARM = option("arm", metavar="ARM", help="a name from `campaign arms`, or a path to a .toml")
RUN = option("run", metavar="RUN", help="a run's folder, zip or id; an arm's name; or latest")
VAR = option("--var", type=_assignment, action="append", default=[], metavar="NAME=VALUE", help="fill {vars.NAME}")
KEY = option("--key", type=path, metavar="FILE", help="an OpenSSH Ed25519 private key to use as this machine's")
SIGNERS = option("--signers", type=path, metavar="FILE", help="an OpenSSH allowed-signers file of keys to trust")
