"""Guard memory: `guard`, `replay` and `doctor`."""

import os
import time
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from campaign.cli.options import (
    RUNS_DIR,
    JsonOption,
    RunsDirOption,
    complete_runs,
    parse_path,
)
from campaign.cli.output import Output
from campaign.cli.parsing import Syntax, parsed_with
from campaign.cli.process import importing, keeping_exit_status
from campaign.support.errors import CampaignError
from campaign.support.outcomes import EXIT_CODES
from monitors.gates import DEFAULT_LIMITS, FREE, GPU, SERVER, STALL, SWAP, Gate


def _limit_option(gate: Gate) -> object:
    """The option for a gate's limit, with an arm's default and spellings. Its value is None if the gate is off."""

    def parse(typed: str) -> float | None:
        try:
            return gate.parse(typed)
        except ValueError as error:
            raise BadParameter(str(error)) from None

    default = DEFAULT_LIMITS.get(gate.name)
    return Option(
        parser=parse,
        default_factory=lambda: default,
        show_default=False,
        metavar="PERCENT" if gate.is_percent else "SIZE",
        help=f"The limit on {gate.label}, or off. Default: {'off' if default is None else gate.show(default)}.",
    )


SwapLimit = Annotated[float | None, _limit_option(SWAP)]
FreeLimit = Annotated[float | None, _limit_option(FREE)]
ServerLimit = Annotated[float | None, _limit_option(SERVER)]
GpuLimit = Annotated[float | None, _limit_option(GPU)]
StallLimit = Annotated[float | None, _limit_option(STALL)]


def _limits(*given: float | None) -> dict[str, float]:
    """The gates that are on, by name, from the five options in their order."""
    gates = (SWAP, FREE, SERVER, GPU, STALL)
    return {gate.name: limit for gate, limit in zip(gates, given, strict=True) if limit is not None}


@parsed_with(Syntax(options_first=True))
def guard(
    command: Annotated[list[str] | None, Argument(metavar="-- COMMAND", help="The program and its arguments.")] = None,
    *,
    max_swap_growth: SwapLimit,
    min_free_percent: FreeLimit,
    max_server_memory: ServerLimit,
    max_gpu_memory: GpuLimit,
    max_memory_stall: StallLimit,
    trace: Annotated[
        Path | None,
        Option(
            parser=parse_path, metavar="FILE", help="Where to write the trace. Default: a new file in the runs folder."
        ),
    ] = None,
    runs_dir: RunsDirOption = RUNS_DIR,
) -> int:
    """Run any command under the guard.

    Nothing is signed, and the run lock is not taken.

    Exit status: the command's, or 128 plus its signal; 3 for a resource stop; 5 if interrupted; 126 if the command
    could not start.
    """
    with importing():
        from campaign.supervisor.guard_command import guard_command

    if not command:
        raise CampaignError("guard needs a command, like: campaign guard -- python load_model.py")
    output = Output()
    limits = _limits(max_swap_growth, min_free_percent, max_server_memory, max_gpu_memory, max_memory_stall)
    if trace is None:
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        trace = runs_dir / f"{now}-guard-{os.getpid()}.jsonl"
    ending = guard_command(command, limits, trace, output.warn)
    with keeping_exit_status(ending.exit_status):
        for message in (*ending.troubles, f"the trace is in {trace}"):
            output.warn(message)
    return ending.exit_status


def replay(
    trace: Annotated[str, Argument(metavar="TRACE", help="A trace file, or a run.", autocompletion=complete_runs)],
    *,
    max_swap_growth: SwapLimit,
    min_free_percent: FreeLimit,
    max_server_memory: ServerLimit,
    max_gpu_memory: GpuLimit,
    max_memory_stall: StallLimit,
    runs_dir: RunsDirOption = RUNS_DIR,
    as_json: JsonOption = False,
) -> int:
    """Apply gates to a recorded trace.

    --json prints a `resource_gate`, as in an assessment.

    Exit status: 0, or 3 on a breach.
    """
    with importing():
        from campaign.assessment import resources
        from campaign.evidence.trace_file import read_named_trace
        from campaign.views.terminal.verdict import show_replay

    output = Output(as_json)
    limits = _limits(max_swap_growth, min_free_percent, max_server_memory, max_gpu_memory, max_memory_stall)
    gate = resources.replay(read_named_trace(trace, runs_dir, output.warn), limits)
    if as_json:
        output.json(gate.document())
    else:
        show_replay(output.out, gate.document())
    return EXIT_CODES["incomplete-resource"] if gate.breach else 0


def doctor(
    *,
    self_test: Annotated[
        bool,
        Option(
            "--self-test",
            help="Try the guard on a small allocator, and check its readings against the system's tools. "
            "The result names no user, host or folder.",
        ),
    ] = False,
    as_json: JsonOption = False,
) -> int:
    """Say which gates can fire on this host, and what is missing.

    Exit status: 0, or 1 if the self-test did not pass.
    """
    with importing():
        from campaign.cli.printing.doctor import show_diagnosis, show_self_test
        from campaign.supervisor.doctor import diagnose, run_self_test

    output = Output(as_json)
    if self_test:
        result = run_self_test()
        if as_json:
            output.json(result.document())
        else:
            show_self_test(output.out, result)
        return int(result.status != "pass")
    diagnosis = diagnose()
    if as_json:
        output.json(diagnosis._asdict())
    else:
        show_diagnosis(output.out, diagnosis)
    return 0
