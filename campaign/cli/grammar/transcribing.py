"""`transcribe`."""

from campaign.cli.grammar.common import KEY, SIGNERS, AddCommand, Parser, option

_RUN = option("run", metavar="RUN", help="a run's folder or id; an arm's name; or latest")


def add_commands(command: AddCommand) -> None:
    summary = "check that a run said the words, and sign the result"
    command("transcribe", "transcribe.transcribe", summary, _RUN, _recogniser, SIGNERS, KEY)


def _recogniser(parser: Parser) -> None:
    add, add_place = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("--model", help="owner/name[@revision], a folder, or an endpoint's (default: the arm's, or whisper-base)")
    add_place("--endpoint", metavar="URL", help="an OpenAI-compatible server, like http://127.0.0.1:8000/v1")
    add_place("--local", action="store_true", help="use faster-whisper here, though the arm names an endpoint")
    add("--api-key-env", metavar="NAME", help="the variable that holds the endpoint's key")
