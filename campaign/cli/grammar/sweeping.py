"""`sweep`."""

from campaign.cli.grammar.common import KEY, SET, SIGNERS, VAR, AddCommand, Parser, option, path
from campaign.cli.grammar.fitting import SETTLE, seconds


def _ways_to_run(parser: Parser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--daemon", action="store_true", help="queue the cells with the daemon, and wait for them")
    add("--cluster", metavar="ADDRESS", help="run the cells on a Dask scheduler's workers, like tls://10.0.0.5:8786")
    add("--cancel", action="store_true", help="take this sweep's cells out of the daemon's queue")


_SWEEP = (
    option("file", metavar="FILE", help="a sweep's .toml, or a shipped name like piper-voices"),
    option("--dry-run", action="store_true", help="list the cells, and run nothing"),
    _ways_to_run,
    option("--no-wait", action="store_true", help="with --daemon: return once the cells are queued"),
    option("--output", type=path, metavar="FILE", help="the report (default: NAME.sweep.html among the runs)"),
)
_FLEET = (
    option("--worker-wait", type=seconds, default=60.0, metavar="SECONDS", help="how long to wait for a worker (60)"),
    option("--tls-ca-file", type=path, metavar="FILE", help="the certificate authority of the cluster"),
    option("--tls-cert", type=path, metavar="FILE", help="this client's certificate"),
    option("--tls-key", type=path, metavar="FILE", help="its private key"),
)


def add_commands(command: AddCommand) -> None:
    options = (*_SWEEP, *SETTLE, *_FLEET, SIGNERS, VAR, SET, KEY)
    command("sweep", "sweeping.sweep", "run an arm over a matrix of settings, and compare them", *options)
