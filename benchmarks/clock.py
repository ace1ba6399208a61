"""Measures the playback clock against a server with a known timeline, beside a bare socket reader, on Linux."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

from harness import HERE, campaign, finish, program, run_file, running, subfolder, wait_for, write_arm
from programs.timeline_server import CHUNK, CHUNK_S
from report import against, describe_system, table

from campaign.assessment.percentiles import nearest_rank

REQUESTS, STREAMS, LOAD_S = 40, 64, 20
BARE = "bare socket reader"
PROTOCOLS = {
    "campaign, raw PCM": "",
    "campaign, SSE": 'request.body.stream_format = "sse"',
    "campaign, `openai-ws`": 'request.protocol = "openai-ws"',
}
CORES = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []

Times = dict[int, list[float]]  # by the answer's number, each chunk's milliseconds since the request


def server(folder: Path, port: object, mode: str) -> list[str]:
    return ["env", f"SERVER_CORE={CORES[-1]}", *program("timeline_server", port, mode, folder / "written.jsonl")]


def truth(folder: Path) -> Times:
    lines = map(json.loads, (folder / "written.jsonl").read_text().splitlines())
    return {number: [1000 * (at - read_at) for at in written] for number, read_at, written in lines}


def bare(folder: Path, mode: str, streams: int, requests: int) -> Times:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def listens() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with running(server(folder, port, mode)):
        wait_for(listens)
        output = subprocess.run(program("bare_reader", port, streams, requests), capture_output=True, check=True)
    return dict(map(json.loads, output.stdout.splitlines()))


def arm_file(folder: Path, mode: str, cases: int, *lines: str) -> Path:
    arm = write_arm(folder, server(folder, "{port}", mode), cases=cases)
    arm.write_text("\n".join([arm.read_text(), "request.sample_rate = 24000", *lines]))
    return arm


def stall_ms(times: Sequence[float]) -> float:
    return max(t_ms - 1000 * CHUNK_S * n for n, t_ms in enumerate(times)) - times[0]


def one_stream(root: Path) -> str:
    """The figures that a run wrote in cases.jsonl, against those of the server's own times."""
    errors = {}
    for name in (*PROTOCOLS, BARE):
        folder = subfolder(root)
        if name == BARE:
            seen = {n: (times[0], stall_ms(times)) for n, times in bare(folder, "stalling", 1, REQUESTS + 1).items()}
        else:
            arm = arm_file(folder, "stalling", REQUESTS, PROTOCOLS[name])
            with campaign(folder, "run", arm, trials=False) as process:
                finish(process)
            rows = map(json.loads, wait_for(lambda f=folder: run_file(f, "cases.jsonl")).read_text().splitlines())
            seen = {number: (row["ttfa_ms"], row["stall_at_ttfa_ms"]) for number, row in enumerate(rows)}
        true = [(seen[number], times) for number, times in truth(folder).items() if 0 < number <= REQUESTS]
        errors[name] = (
            [abs(ttfa - times[0]) for (ttfa, _), times in true],
            [abs(stall - stall_ms(times)) for (_, stall), times in true],
        )
    rows = [
        [name, *(f"{value:.2f}" for values in pair for value in (median(values), max(values))), f"{ratio:.1f}x"]
        for name, pair in errors.items()
        for ratio in [median(pair[0]) / median(errors[BARE][0])]
    ]
    ours = [errors[name] for name in PROTOCOLS]
    return table(
        f"One stream, {REQUESTS} requests, each with a stall: error in ms",
        ("Client", "TTFA, median", "worst", "Stall, median", "worst", "TTFA error against bare"),
        rows,
        against("median TTFA error at most 2 ms", met=all(median(ttfa) <= 2 for ttfa, _ in ours))
        + " "
        + against("median stall error at most 1 ms", met=all(median(stall) <= 1 for _, stall in ours)),
    )


def under_load(folder: Path, mode: str) -> tuple[Times, str]:
    load = f"load = {{ concurrency = [{STREAMS}], duration_s = {LOAD_S}, warmup_s = 0 }}"
    tapped = [sys.executable, "-P", HERE / "programs" / "tapped_campaign.py", folder / "tap.json"]
    arguments = ["run", arm_file(folder, mode, 1, load), "--runs-dir", folder / "runs"]
    with running(["env", f"CAMPAIGN_HOME={folder / 'home'}", *tapped, *arguments]) as process:
        finish(process)
    seen = {number: list(whole_chunks(chunks)) for number, chunks in json.loads((folder / "tap.json").read_text())}
    rows = map(json.loads, wait_for(lambda: run_file(folder, "load.jsonl")).read_text().splitlines())
    return seen, next(f"{row['client_cpu_percent']:.0f}%" for row in rows if row["event"] == "phase")


def whole_chunks(reads: list[list[float]]) -> Iterator[float]:
    """When each of the server's chunks had all come, however the reads fell."""
    samples = 0.0
    for t_ms, more in reads:
        before, samples = samples, samples + more
        yield from [t_ms] * int(2 * samples // len(CHUNK) - 2 * before // len(CHUNK))


def many_streams(root: Path) -> str:
    rows, met = [], True
    for mode in ("independent", "lockstep"):
        ours, theirs = subfolder(root), subfolder(root)
        seen, cpu = under_load(ours, mode)
        errors = [chunk_errors(seen, truth(ours)), chunk_errors(bare(theirs, mode, STREAMS, len(seen)), truth(theirs))]
        p95s = [nearest_rank(values, 95) or 0 for values in errors]
        met = met and p95s[0] < 5
        for name, values, p95, share in zip(("campaign", BARE), errors, p95s, (cpu, ""), strict=True):
            figures = (f"{value:.2f}" for value in (median(values), p95, values[-1]))
            rows.append([mode, name, f"{len(values):,}", *figures, f"{p95 / p95s[1]:.1f}x", share])
    return table(
        f"{STREAMS} real-time streams at once, on one core: error of a chunk's time in ms",
        ("Streams", "Client", "Chunks", "Median", "p95", "Worst", "p95 against bare", "CPU"),
        rows,
        against("p95 under 5 ms", met=met),
    )


def chunk_errors(seen: Times, true: Times) -> list[float]:
    """Without the first answers, which are all asked for in one instant and queue at the server's door."""
    later = sorted(seen)[STREAMS:]
    return sorted(abs(ours - theirs) for n in later for ours, theirs in zip(seen[n], true[n], strict=True))


def main() -> None:
    if len(CORES) < 2:
        sys.exit("this needs Linux and two cores: one for the client, one for the server")
    print(f"System: {describe_system()}.\n", flush=True)
    os.sched_setaffinity(0, {CORES[0]})
    with tempfile.TemporaryDirectory(prefix="campaign-bench-") as root:
        for section in (one_stream, many_streams):
            print(section(Path(root)), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
