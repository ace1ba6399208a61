"""What looking in costs: `python benchmarks/pages.py`, about two and a half minutes.

A real daemon and guard, on this host's real figures, around the test suite's server.
"""

import fcntl
import http.client
import json
import os
import pty
import re
import shutil
import socket
import struct
import sys
import tempfile
import termios
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from simulator.daemon import start_daemon
from simulator.driver import PATIENCE_S, Sim, rows_of, step, wait_until

from campaign.evidence.keys import signing_key
from campaign.evidence.records import Ending
from campaign.supervisor.seal import seal
from monitors.link import json_line
from monitors.sizes import MIB

ROUNDS, WATCHERS, CASES, CASE_S = 3, 20, 60, 0.2
PAST_RUNS = 1000
TRACE_ROWS, TRACE_S = 150_000, 8 * 3600
PEAKS_MIB = {7_000 + 12_007 * n: 600 + 25 * n for n in range(12)}  # by row: each lasts for that row alone


class Site:
    def __init__(self, sim):
        self.daemon = start_daemon(sim, "--http", "127.0.0.1:0")
        address = urlsplit(self.daemon.web_url)
        self._address, self._token = (address.hostname, address.port), address.query.removeprefix("token=")

    def open(self, path, *, narrow=False):
        connection = http.client.HTTPConnection(*self._address)
        connection.sock = socket.socket()
        connection.sock.settimeout(PATIENCE_S)
        if narrow:  # or the kernel would buffer a whole short run, and the daemon would never be made to wait
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
        connection.sock.connect(self._address)
        connection.request("GET", path, headers={"authorization": f"Bearer {self._token}", "connection": "close"})
        return connection

    def timed(self, path):
        began = time.perf_counter()
        with self.open(path).getresponse() as response:
            return response.read().decode(), time.perf_counter() - began

    def memory_mib(self):
        return psutil.Process(self.daemon.process.pid).memory_info().rss / MIB


def count_events(connection):
    with connection.getresponse() as response:
        events = (json.loads(line[5:]) for line in response if line.startswith(b"data:"))
        return next(count for count, event in enumerate(events, 1) if event["sealed"])


def watched_run(sim, site, arm, watchers):
    """The guard's longest gap, the daemon's peak memory, and the events sent to a reader and to the one who is not."""
    job = sim.cli("submit", arm)
    assert job.code == 0, job
    folder = wait_until(lambda: [f for f in sim.runs.glob("[!.]*") if not (f / "assessment.json").exists()])[0]
    path, memory = f"/runs/{folder.name}/events", []
    deaf = site.open(path, narrow=True) if watchers else None
    with ThreadPoolExecutor(WATCHERS) as pool:
        readers = [pool.submit(count_events, site.open(path)) for _ in range(watchers - 1)]
        while not (folder / "assessment.json").exists():
            memory.append(site.memory_mib())
            time.sleep(0.25)
    assessment = json.loads((folder / "assessment.json").read_text())
    assert assessment["outcome"] == "complete", assessment["outcome_reason"]
    events = (min(reader.result() for reader in readers), count_events(deaf)) if deaf else None
    return assessment["resource_gate"]["longest_sample_gap_ms"], max(memory), events


def measure_watchers(sim, site):
    sim.script("every", step("sleep", seconds=CASE_S))
    arm, results = sim.arm(cases=CASES), {0: [], WATCHERS: []}
    site.timed("/")  # a daemon that has served a page has its templates loaded
    for watchers in [*results] * ROUNDS:  # in turns, so that a change in the host's load falls on both
        results[watchers].append(watched_run(sim, site, arm, watchers))
    for place, figure in enumerate(("Guard's longest sample gap, ms", "Daemon's peak memory, MiB")):
        for watchers, runs in results.items():
            yield f"{figure}, {watchers} watchers", ", ".join(f"{run[place]:.1f}" for run in runs)
    sent = ", ".join(f"{events[0]} and {events[1]}" for _, _, events in results[WATCHERS])
    yield "Events sent to a reader, and to the one who never read", sent


def measure_list(sim, site, model):
    for number in range(PAST_RUNS - len(list(sim.runs.iterdir()))):
        (folder := sim.runs / f"past-{number}").mkdir()
        for name in ("arm.json", "runtime.json", "assessment.json"):
            shutil.copy(model / name, folder)
    for when in ("first time", "again"):
        page, seconds = site.timed("/")
        listed = len(set(re.findall('href="/runs/([^"]+)', page)))
        yield f"List {PAST_RUNS:,} past runs, {when}", f"{seconds:.2f} s, {listed:,} listed"


def long_run(sim, model):
    """A signed run whose trace lasts eight hours."""
    folder = shutil.copytree(model, sim.runs / "eight-hours")
    row = next(row for row in rows_of(model / "resource-trace.jsonl") if row.get("phase") == "warm")
    with (folder / "resource-trace.jsonl").open("wb") as trace:
        for n in range(TRACE_ROWS):
            memory, case = PEAKS_MIB.get(n, 200) * MIB + n % 997 * 16, f"case-{n * CASES // TRACE_ROWS + 1}"
            changed = {"elapsed_seconds": round(n * TRACE_S / TRACE_ROWS, 6), "server_memory_bytes": memory}
            trace.write(json_line(row | changed | {"case_id": case}))
    seal(
        folder, Ending.model_validate_json((folder / "ending.json").read_bytes()), signing_key(sim.home / "signing_key")
    )
    return folder


def peaks_drawn(html):
    """How many of the planted peaks the server memory line reaches, at their true height."""
    figure = re.search(r'data-gate="max_server_memory".*?</figure>', html, re.DOTALL)[0]
    zero_y, known_y = map(float, re.findall(r'class="rule" x2="100%" y1="([\d.]+)"', figure)[:2])
    known_mib = int(re.search(r'"end">(\d+) MiB', figure)[1])
    heights = re.findall(r" ([\d.]+)", re.search(r'class="stroke" d="([^"]+)"', figure)[1])
    drawn = [(zero_y - float(y)) / (zero_y - known_y) * known_mib for y in heights]
    return f"{sum(any(abs(mib - peak) < 2 for mib in drawn) for peak in PEAKS_MIB.values())} of {len(PEAKS_MIB)} peaks"


def watch_on_terminal(sim, folder):
    """Seconds to the first chart, and all that was shown."""
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    began, first_s, shown = time.perf_counter(), None, b""
    sim.start("watch", folder, stdin=terminal, stdout=terminal, stderr=terminal, env=sim.env | {"TERM": "xterm"})
    os.close(terminal)
    with open(screen, "rb", buffering=0) as output:
        while b"Outcome" not in shown:
            shown += output.read(65536)
            if first_s is None and b"server memory" in shown:
                first_s = time.perf_counter() - began
    return first_s, shown.decode(errors="replace").rpartition("Outcome")[0]


def measure_long_trace(sim, site, folder):
    page, seconds = site.timed(f"/runs/{folder.name}")
    yield "Eight-hour trace: the page", f"{seconds:.2f} s, {peaks_drawn(page)}"
    seconds, shown = watch_on_terminal(sim, folder)
    highest = "shown" if f"peak {max(PEAKS_MIB.values())} MiB" in shown else "LOST"
    yield "Eight-hour trace: watch, to its first chart", f"{seconds:.2f} s, highest peak {highest}"
    began = time.perf_counter()
    assert sim.cli("report", folder, "--output", "report.html").code == 0
    seconds, report = time.perf_counter() - began, (sim.folder / "report.html").read_text()
    yield "Eight-hour trace: report, which verifies", f"{seconds:.2f} s, {peaks_drawn(report)}, {len(report) >> 10} KiB"
    began = time.perf_counter()
    assert sim.cli("verify", folder).code == 0
    yield "Eight-hour trace: verify alone", f"{time.perf_counter() - began:.2f} s"


def main():
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}\n\n| Figure | Measured |\n| --- | --- |")

    def show(rows):
        for figure, measured in rows:
            print(f"| {figure} | {measured} |", flush=True)

    with tempfile.TemporaryDirectory() as scratch, closing(Sim(scratch)) as sim:
        del sim.env["CAMPAIGN_HOST_PROBE"]
        site = Site(sim)
        show(measure_watchers(sim, site))
        model = sim.latest
        show(measure_list(sim, site, model))
        show(measure_long_trace(sim, site, long_run(sim, model)))


if __name__ == "__main__":
    main()
