"""`campaign watch`, on a terminal, in a pipe and as rows, beside real runs."""

import fcntl
import json
import os
import pty
import re
import select
import shutil
import signal
import struct
import termios
from contextlib import suppress

import psutil
import pytest
from rich.cells import cell_len
from simulator.driver import Sim, rows_of, step, wait_until

from campaign.views.model.cases import CaseView
from campaign.views.model.progress import CaseEnded, RunEvent
from campaign.views.model.run import RunView
from campaign.views.terminal.watch_frame import Scene, frame

pytestmark = pytest.mark.long

MIB = 2**20
TRACE = "resource-trace.jsonl"
BORROWED, GIVEN_BACK = "\x1b[?1049h", "\x1b[?7h\x1b[?25h\x1b[?1049l"
STYLE = re.compile(r"\x1b\[[0-9;]*m")
DOTS = "\u2801-\u28ff"


class Terminal:
    """`campaign watch` on a pty of its own, and the screen that it has drawn."""

    def __init__(self, sim, *arguments, size=(80, 24), controls=True, **env):
        self._ours, self._theirs = pty.openpty()
        self._seen, self._modes = bytearray(), termios.tcgetattr(self._theirs)
        self.resize(*size)
        self.process = sim.start(
            "watch",
            *arguments,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._theirs),
            env=sim.env | {"TERM": "xterm", "LC_ALL": "C.UTF-8", "NO_COLOR": ""} | env,
            preexec_fn=(lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) if controls else None,
        )

    def resize(self, columns, rows):
        fcntl.ioctl(self._ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        self._seen.clear()

    def press(self, keys):
        os.write(self._ours, keys)

    @property
    def raw(self):
        with suppress(OSError):
            while select.select([self._ours], [], [], 0)[0] and (block := os.read(self._ours, 65536)):
                self._seen.extend(block)
        return self._seen.decode(errors="replace")

    @property
    def rows(self):
        drawn = STYLE.sub("", self.raw.partition(GIVEN_BACK)[0])
        return {int(row): text for row, text in re.findall(r"\x1b\[(\d+);1H\x1b\[2K([^\x1b]*)", drawn)}

    def shows(self, *patterns):
        def screen_that_matches():
            assert self.process.poll() is None, self.raw
            text = "\n".join(text for _, text in sorted(self.rows.items()))
            return all(re.search(pattern, text) for pattern in patterns) and text

        return wait_until(screen_that_matches, f"a screen with {patterns}")

    def ends(self, code=0):
        """What is left on the terminal, which must be as it was found."""
        wait_until(lambda: (self.raw, self.process.poll())[1] is not None, "watch to end")
        assert self.process.returncode == code, self.raw
        assert termios.tcgetattr(self._ours) == self._modes
        self.output = self.raw
        _, given_back, left = self.output.rpartition(GIVEN_BACK)
        assert given_back
        assert BORROWED not in left
        self.close()
        return STYLE.sub("", left).replace("\r\n", "\n")

    def close(self):
        os.close(self._ours)
        os.close(self._theirs)


def held_run(sim, *steps, **arm):
    """A run whose second case stays in flight until `release`."""
    sim.script(2, step("mark", name="held"), step("wait_for", name="go"), *steps)
    run = sim.start("run", sim.arm(**arm))
    sim.reached("held")
    return run


def release(sim):
    (sim.stage / "go").touch()


def read_until(process, text):
    seen = ""
    while text not in seen:
        line = process.stdout.readline()
        assert line, seen
        seen += line
    return seen


@pytest.fixture(scope="module")
def stopped_run(tmp_path_factory):
    sim = Sim(tmp_path_factory.mktemp("stopped"))
    sim.script(1, step("host", free_percentage=55), step("sleep", seconds=1))
    sim.script(2, step("host", grow_swap_mib=600, free_percentage=30), step("hang"))
    assert sim.run().code == 3
    yield sim.latest
    sim.close()


@pytest.fixture
def finished(sim, stopped_run):
    return shutil.copytree(stopped_run, sim.runs / stopped_run.name)


def write_trace(folder, count, odd_rows):
    calm = {"free_percentage": 60, "swap_growth_bytes": 0, "server_memory_bytes": 100 * MIB}
    rows = ({"elapsed_seconds": number * 0.192} | calm | odd_rows.get(number, {}) for number in range(count))
    (folder / TRACE).write_text("".join(json.dumps(row) + "\n" for row in rows))


def test_a_live_run_is_charted_within_80_by_24_and_ends_in_its_verdict(sim):
    sim.script(1, step("answer", body="silent_wav"))
    run = held_run(sim, step("host", grow_swap_mib=600), step("hang"), gates={"max_server_memory": "1GiB"})
    terminal = Terminal(sim)
    sim.host(grow_swap_mib=300, free_percentage=42)
    terminal.shows("swap growth +300 MiB", "free memory +42%")
    sim.host(grow_swap_mib=-200, free_percentage=50)
    screen = terminal.shows(
        r"1 of 3, 1 failed +about \d+:\d\d left",
        r"case-2, in flight for \d",
        "swap growth +100 MiB +peak 300 MiB +stops above 512 MiB",
        "free memory +50% +lowest 42% +stops below 15%",
        "server memory .* stops above 1024 MiB",
        *(f"{limit} \u2524[{DOTS}]" for limit in ("512 MiB", "15%", "1024 MiB")),
        "x case-1 silent_audio",
        "the run goes on",
    )
    assert max(terminal.rows) == 24
    assert "GPU" not in screen
    assert "\u2026" not in screen.partition("x case-1")[0]
    assert "\x1b[31m" in terminal.raw

    release(sim)
    left = terminal.ends()
    assert re.search("(?s)peak 700 MiB +stops above 512 MiB +BREACH.*\u25b2.*Outcome +incomplete-resource", left)
    assert sim.finish(run).code == 3


def test_it_follows_a_resize_and_keeps_the_figures_on_a_tiny_terminal(sim):
    held_run(sim)
    terminal = Terminal(sim, size=(132, 40))
    terminal.shows("\u2500{100} \\d")
    for columns, rows in ((50, 16), (25, 6)):
        terminal.resize(columns, rows)
        terminal.shows("1 of 3", "free memory +60%", "server memory +\\d")
        wait_until(lambda: max(map(cell_len, terminal.rows.values())) <= columns)  # noqa: B023
    terminal.resize(1, 1)
    terminal.shows("^\u2026")
    terminal.press(b"q")
    terminal.ends()


@pytest.mark.parametrize("locale", [{"LC_ALL": "C"}, {"PYTHONIOENCODING": "latin-1"}], ids=["C", "latin-1"])
def test_without_colour_or_utf8_it_draws_in_plain_ascii(sim, locale):
    held_run(sim, name="caf\u00e9")
    terminal = Terminal(sim, NO_COLOR="1", **locale)
    terminal.shows(r"caf\\xe9", r"512 MiB \|={40}", r"0 MiB \|_")
    assert terminal.raw.isascii()
    release(sim)
    assert "complete" in terminal.ends()
    assert not STYLE.search(terminal.output)


def test_case_ids_and_server_text_stay_text(sim):
    sim.script(1, step("answer", status=500, text="[red]\x1b]0;title\x07\u6f22" * 20))
    held_run(sim)
    odd = {"request_id": "request-0003", "case_id": "[bold]\x1b[5m\u202e", "phase": "warm"}
    with (sim.latest / "events.jsonl").open("a") as events:
        events.write(json.dumps({"event": "request_sent", "at": "2999-01-01T00:00:00Z"} | odd) + "\n")
    terminal, pipe = Terminal(sim), sim.start("watch")
    screen = terminal.shows(re.escape(r"[bold]\x1b[5m\u202e, in flight"), re.escape(r"[red]\x1b]0;title\x07"))
    assert max(map(cell_len, screen.splitlines())) == 80
    plain = read_until(pipe, "in flight")
    assert r"[bold]\x1b[5m" in plain
    assert not re.search("\x1b]|\x1b\\[5m|\x07|\u202e", terminal.raw + plain)
    terminal.close()


def test_no_way_of_leaving_stops_the_run_or_spoils_the_terminal(sim):
    run = held_run(sim)
    for controls, leave in [
        (True, lambda terminal: terminal.press(b"q")),
        (False, lambda terminal: terminal.press(b"q")),
        (True, lambda terminal: terminal.press(b"\x03")),
        (True, lambda terminal: terminal.process.terminate()),
    ]:
        terminal = Terminal(sim, controls=controls)
        terminal.shows("in flight")
        leave(terminal)
        assert "The run goes on" in terminal.ends()
    for controls in (True, False):  # without a controlling terminal, no SIGHUP comes
        terminal = Terminal(sim, controls=controls)
        terminal.shows("in flight")
        terminal.close()
        wait_until(lambda: terminal.process.poll() is not None, "watch to end")  # noqa: B023
    for flags in ((), ("--jsonl",)):
        pipe = sim.start("watch", *flags)
        pipe.stdout.readline()
        pipe.stdout.close()
        assert (pipe.wait(60), pipe.stderr.read().split(".")[0]) == (0, "The run goes on")
    release(sim)
    assert sim.finish(run).code == 0


def test_suspending_gives_the_terminal_back_until_it_resumes(sim):
    held_run(sim)
    terminal = Terminal(sim)
    terminal.shows("in flight")
    terminal.process.send_signal(signal.SIGTSTP)  # its group is orphaned, so the system resumes it at once
    wait_until(lambda: re.search("(?s)1049l.*1049h.*leaves", terminal.raw), "the whole screen again")
    terminal.press(b"q")
    terminal.ends()


def test_a_pipe_gets_plain_lines_and_jsonl_gets_every_row(sim):
    run = held_run(sim, step("answer", body="silent_wav"))
    lines, rows, document = sim.start("watch"), sim.start("watch", "--jsonl"), sim.start("watch", "arm", "--json")
    early = read_until(lines, "case-2, in flight")
    first_row = rows.stdout.readline()
    release(sim)

    text = early + lines.stdout.read()
    assert re.findall(r"^\d/3 case-\d: (\w+)", text, re.MULTILINE) == ["ok", "silent_audio", "ok"]
    assert re.search("Outcome +incomplete-cases", text)
    assert not set("\x1b\r") & set(text)
    assert first_row + rows.stdout.read() == (sim.latest / TRACE).read_text()
    assert sim.finish(document).json == sim.assessment
    assert [process.wait() for process in (run, lines, rows, document)] == [1, 0, 0, 0]


def test_with_no_run_named_it_takes_the_running_one_and_else_the_latest(sim, finished):
    (finished / "runtime.json").write_text(json.dumps({"started_at": "2999-01-01"}))
    run = held_run(sim, name="older")
    assert sim.start("watch").stdout.readline().startswith("watching older in ")
    release(sim)
    sim.finish(run)
    assert sim.cli("watch").stdout.startswith(f"replaying arm in runs/{finished.name}\n")


def test_what_cannot_be_watched_is_refused_with_the_reason(sim, finished):
    def refusal(*arguments):
        result = sim.cli("watch", *arguments)
        assert (result.code, result.stdout) == (2, "")
        return result.stderr

    assert "there is no run to watch in elsewhere" in refusal("--runs-dir", "elsewhere")
    assert "choose one" in refusal("--json", "--jsonl")
    assert "is not a run's folder" in refusal(finished / "assessment.json")
    (finished / "arm.json").write_text('{"arm": 3}')
    assert "arm.json is damaged" in refusal()
    (finished / TRACE).unlink()
    assert f"holds no {TRACE}" in refusal()


def test_a_finished_run_is_replayed_and_only_read(sim, finished):
    def files():
        return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in sim.folder.rglob("*")}

    before = files()
    terminal = Terminal(sim)
    assert re.search("(?s)peak 600 MiB.*BREACH.*Outcome +incomplete-resource", terminal.ends())
    assert re.search(r"(?s)replay.*0 of 3.*peak 0 MiB.*any key skips", terminal.output)
    lines = sim.cli("watch").stdout
    assert re.search(r"1/3 case-1: ok in .* swap growth 0 MiB, free memory 55%", lines)
    assert re.search(r"2/3 case-2: aborted, swap growth 600 MiB, free memory 30%.*\nstopping the server", lines)
    assert files() == before


def test_a_key_skips_the_replay(sim, finished):
    terminal = Terminal(sim)
    terminal.press(b" ")
    assert "incomplete-resource" in terminal.ends()
    assert terminal.output.count("\x1b[1;1H") == 1
    assert "peak 600" not in terminal.output.partition(GIVEN_BACK)[0]


def test_one_row_in_eight_hours_keeps_its_peak_and_the_gpu_gets_a_chart(sim, finished):
    odd_rows = {30_001: {"swap_growth_bytes": 500 * MIB}, 99_991: {"free_percentage": 17.5, "gpu_memory_bytes": MIB}}
    write_trace(finished, 150_000, odd_rows)
    terminal = Terminal(sim)
    terminal.press(b" ")
    left = terminal.ends()
    assert re.search("(?s)peak 500 MiB.*lowest 17.5%.*GPU memory +peak 1 MiB.* 7:59:59\n", left)
    limit_row = re.search("512 MiB \u2524(.*)", left)[1]
    spike = [column for column, cell in enumerate(limit_row) if cell != limit_row[0]]
    assert spike[0] == len(limit_row) // 5
    assert len(spike) <= 2  # up, and down again


def test_a_figure_that_was_never_read_is_unknown_and_not_drawn(sim, finished):
    write_trace(finished, 50, {number: {"server_memory_bytes": None} for number in range(50)})
    terminal = Terminal(sim)
    terminal.press(b" ")
    server = re.search("(?s)server memory +(peak.*?)0:00", terminal.ends())[1]
    assert server.startswith("peak unknown")
    assert not re.search(f"[{DOTS}]|MiB", server)


def test_damaged_rows_are_counted_and_left_out(sim, finished):
    rows = rows_of(finished / TRACE)
    with (finished / TRACE).open("ab") as trace:
        trace.write(b'\0\xff\n[1]\n{"elapsed_seconds": 1, "free_percentage": "\xc2\x9b"}\n{"elapsed_sec')
    with (finished / "cases.jsonl").open("a") as cases:
        cases.write('{"phase": "warm"}\n')
    lines, stream = sim.cli("watch"), sim.cli("watch", "--jsonl")
    assert (lines.code, stream.code) == (0, 0)
    assert "left out 4 damaged rows" in lines.stderr
    assert "left out 2 damaged rows" in stream.stderr
    assert stream.stdout.isascii()
    assert [json.loads(line) for line in stream.stdout.splitlines()][:-1] == rows


def cut_off(sim, run):
    for process in (psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)):
        with suppress(psutil.Error):
            process.kill()


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (cut_off, "was cut off before it had a verdict; `campaign recover` seals it"),
        (lambda sim, _: shutil.rmtree(sim.latest), "was deleted or moved"),
        (lambda sim, _: os.truncate(sim.latest / TRACE, 0), "was cut short while it was being watched"),
    ],
    ids=["cut-off", "deleted", "truncated"],
)
def test_a_run_that_is_lost_ends_every_view_with_the_reason(sim, harm, message):
    run = held_run(sim)
    terminal, lines, rows = Terminal(sim), sim.start("watch"), sim.start("watch", "--jsonl")
    terminal.shows(r"live 0:(0[3-9]|[1-5])|live [1-9]")  # long enough that a new trace is shorter than the old
    read_until(lines, "in flight")
    read_until(rows, "case-2")
    harm(sim, run)
    assert message in terminal.ends(code=2)
    for result in map(sim.finish, (lines, rows)):
        assert result.code == 2
        assert message in result.stderr


def test_a_trace_that_stops_growing_is_not_shown_as_fresh(sim, finished):
    (finished / "assessment.json").unlink()
    (finished / "guard.jsonl").write_text("")
    with (finished / "events.jsonl").open("w") as events:
        fcntl.flock(events, fcntl.LOCK_EX)
        terminal = Terminal(sim)
        terminal.shows(r"no sample for \d+ s")
    assert "cut off" in terminal.ends(code=2)


def test_time_left_goes_by_the_length_of_the_texts_to_come(finished):
    progress, lengths = RunView.following(finished).progress, [10, 100, 50]
    progress.note(RunEvent(event="request_sent", phase="warm", elapsed_s=20))
    assert progress.seconds_left(lengths) is None
    progress.note(CaseEnded(CaseView(phase="warm", request_id="request-0002"), elapsed_s=21))
    for now_s, left_s in ((21, 15), (25, 11), (500, 5)):
        progress.latest = {"elapsed_seconds": now_s}
        assert progress.seconds_left(lengths) == pytest.approx(left_s)


def starve(folder, told_in):
    """Makes the run's stop a pause that lack of memory explains, as the guard or the supervisor records it."""
    paused, starved = "the supervisor was paused for 4.00 s", "the host ran out of memory: 2% was free"
    guard = [row for row in rows_of(folder / "guard.jsonl") if row["event"] in ("baseline", "launched")]
    events = rows_of(folder / "events.jsonl")
    (stopping,) = (row for row in events if row["event"] == "stopping")
    stopping["reason"] = paused
    stops = [{"cause": "supervisor_paused", "message": paused}, {"cause": "starved", "message": starved}]
    stops = [stop | {"at": stopping["at"]} for stop in stops]
    guard += [stop | {"event": "stop"} for stop in stops[: 2 if told_in == "guard.jsonl" else 1]]
    for name, rows in {"guard.jsonl": guard, "events.jsonl": events, "ending.json": [{"stops": stops}]}.items():
        (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return starved


@pytest.mark.parametrize("told_in", ["guard.jsonl", "ending.json"])
def test_a_run_that_was_starved_of_memory_is_not_called_paused(sim, finished, told_in):
    starved = starve(finished, told_in)
    lines = sim.cli("watch").stdout
    assert re.findall("stopping the server.*", lines) == [f"stopping the server: {starved}"]
    run = RunView.following(finished)
    run.catch_up()
    screen = "".join(
        text for line in frame(Scene(run, run.progress, True), (80, 24), unicode=False) for text, _ in line
    )
    assert (f"stopped: {starved}" in screen, "paused" in lines + screen) == (True, False)


@pytest.mark.parametrize(("peak", "is_charted"), [(6.5, True), (0, False)])
def test_memory_stalls_get_a_chart_once_there_are_any(sim, finished, peak, is_charted):
    write_trace(finished, 50, {number: {"memory_stall_percent": peak * (number > 40)} for number in range(50)})
    terminal = Terminal(sim)
    terminal.press(b" ")
    heading, chart = re.search("(?s)memory stall +([^\n]*)\n(.*?)0:00", terminal.ends()).groups()
    assert heading.split() == f"peak {peak}% stops above 2% {'BREACH' * is_charted}".split()
    assert bool(re.search(f"(?s)6.5% \u2524.*[{DOTS}].*2% \u2524", chart)) == is_charted
