"""The web page's safeguards, files and streams, through a real daemon's socket."""

import http.client
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import httpx
import pytest
from simulator.daemon import offer_arms, start_daemon
from simulator.driver import PATIENCE_S, Sim, step, wait_until
from simulator.hostile import MARKUP, hostile_run

from campaign.serving.access import is_our_name

AS_A_BROWSER = {"accept": "text/html"}
SECRET = "kept outside every run"


class Site:
    def __init__(self, sim, *flags, **options):
        self.sim, self.daemon = sim, start_daemon(sim, "--http", "127.0.0.1:0", *flags, **options)
        self.origin, self.token = self.daemon.web_url.split("/?token=")
        self.bearer = {"authorization": f"Bearer {self.token}"}

    def ask(self, path, method="GET", **headers):
        return httpx.request(method, self.origin + path, headers=headers, timeout=PATIENCE_S, trust_env=False)

    def get(self, path, **headers):
        return self.ask(path, **self.bearer | headers)

    def post(self, path, **headers):
        return self.ask(path, "POST", **self.bearer | headers)

    def open_raw(self, path):
        """Sends the path as it is: httpx would tidy its dots."""
        connection = http.client.HTTPConnection(urlsplit(self.origin).netloc, timeout=PATIENCE_S)
        connection.request("GET", path, headers=self.bearer | {"connection": "close"})
        return connection.getresponse()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    sim = Sim(tmp_path_factory.mktemp("site"))
    folder = hostile_run(sim)
    site = Site(sim)
    site.folder, site.run = folder, f"/runs/{folder.name}"
    yield site
    sim.close()


def events_of(response):
    return (json.loads(line[5:]) for line in response if line.startswith(b"data:"))


def test_everything_needs_the_token(site):
    files = ("", "/events", "/custody", "/listen/", "/listen/screen", "/bundle.zip", "/audio/request-0001.16k.wav")
    pages = ("/", "/events", "/metrics", "/report.html", "/nowhere", *(site.run + name for name in files))
    for path in pages:
        assert site.ask(path).status_code == 401, path
    assert len({site.ask(path, **AS_A_BROWSER).text for path in pages}) == 1
    for wrong in ("", site.token[:-1], "%C3%A9"):
        assert site.ask(f"/?token={wrong}&key={wrong}").status_code == 401
        assert site.ask("/", authorization=f"Bearer {wrong}".strip()).status_code == 401
    assert site.ask(f"/queue/pause?token={site.token}", "POST").status_code == 401
    assert site.daemon.status()["paused"] is False


def pass_header(site):
    address = site.ask(f"/?token={site.token}", **AS_A_BROWSER).headers["location"]
    return {"authorization": f"Bearer {address.partition('#pass=')[2]}"}


def test_a_browser_swaps_the_token_for_a_pass_and_gets_no_cookie(site):
    answer = site.ask(f"{site.run}?page=1&token={site.token}", **AS_A_BROWSER)
    assert (answer.status_code, answer.headers["location"].partition("#")[0]) == (303, f"{site.run}?page=1")
    assert "set-cookie" not in answer.headers
    page = site.ask(site.run, **pass_header(site))
    assert page.status_code == 200
    assert site.token not in answer.headers["location"] + page.text + site.get("/metrics").text
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert "unsafe" not in page.headers["content-security-policy"]
    elsewhere = site.ask(f"//elsewhere.invalid?token={site.token}", **AS_A_BROWSER)
    assert elsewhere.headers["location"].startswith("/elsewhere.invalid#")


def test_the_address_of_a_clip_opens_that_clip_alone(site):
    clip, other, *_ = re.findall(r'<audio [^>]*src="([^"]+)"', site.get(site.run).text)
    key = clip.partition("?")[2]
    assert site.ask(clip).status_code == 200
    assert [site.ask(f"{path}?{key}").status_code for path in (other.partition("?")[0], site.run)] == [401, 401]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a second loopback address")
def test_a_pass_does_not_work_from_another_address(site):
    with httpx.Client(transport=httpx.HTTPTransport(local_address="127.0.0.2"), trust_env=False) as elsewhere:
        assert elsewhere.get(site.origin, headers=pass_header(site)).status_code == 401
        assert elsewhere.get(f"{site.origin}/?token={site.token}").status_code == 200


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="needs root on Linux, to be another user")
def test_a_pass_does_not_work_for_another_user_of_this_host(site):
    header, address = pass_header(site), urlsplit(site.origin)

    def status_as(uid):
        connection = http.client.HTTPConnection(address.netloc, timeout=PATIENCE_S)
        connection.connect()
        os.fchown(connection.sock.fileno(), uid, -1)
        connection.request("GET", "/", headers=header | {"connection": "close"})
        with connection.getresponse() as answer:
            return answer.status

    assert [status_as(0), status_as(65534)] == [200, 401]


def test_a_wrong_address_gives_a_person_a_way_back_and_a_script_the_reason(site):
    for path, status in {
        "/runs/none": 404,
        "/x": 404,
        "/qualifications/9": 404,
        "/compare": 404,
        "/?page=x": 422,
    }.items():
        page, plain = site.get(path, **AS_A_BROWSER), site.get(path)
        assert (page.status_code, plain.status_code) == (status, status)
        assert plain.json()["detail"][1:] in page.text
        assert '<a href="/">Back' in page.text


def test_other_hosts_and_origins_are_refused_even_with_the_token(site):
    port = urlsplit(site.origin).port
    assert site.get("/", host=f"localhost:{port}").status_code == 200
    assert site.get("/", host=f"elsewhere.invalid:{port}").status_code == 403
    for origin in ("http://elsewhere.invalid", "null", f"http://127.0.0.1:{port + 1}"):
        assert site.get("/", origin=origin).status_code == 403
        assert site.post("/queue/pause", origin=origin).status_code == 403
    assert site.daemon.status()["paused"] is False


@pytest.mark.parametrize(
    ("header", "bound_to", "is_ours"),
    [
        ("[::1]:9000", "127.0.0.1", True),
        ("127.0.0.1.elsewhere.invalid", "127.0.0.1", False),
        ("localhost:80@elsewhere.invalid", "127.0.0.1", False),
        ("", "127.0.0.1", False),
        ("192.0.2.7:8765", "127.0.0.1", False),
        ("192.0.2.7:8765", "0.0.0.0", True),
        ("elsewhere.invalid", "::", False),
        ("lab.invalid:8765", "Lab.invalid", True),
    ],
)
def test_which_names_are_ours(header, bound_to, is_ours):
    assert is_our_name(header, bound_to=bound_to) is is_ours


def test_no_path_or_link_leads_out_of_a_run(site):
    outside = site.sim.folder / "outside"
    outside.mkdir()
    for name in ("assessment.json", "request-0001.16k.wav"):
        (outside / name).write_text(json.dumps({"arm": SECRET, "case_id": SECRET}) + "\n")
    (site.sim.runs / "link").symlink_to(outside)
    for run, links in {
        "files": dict.fromkeys(("assessment.json", "cases.jsonl", "audio/request-0001.16k.wav"), "assessment.json"),
        "folder": {"audio": "."},
    }.items():
        shutil.copytree(site.folder, site.sim.runs / run)
        for name, target in links.items():
            (site.sim.runs / run / name).rename(outside / f"{run}-{name.replace('/', '-')}")
            (site.sim.runs / run / name).symlink_to(outside / target)
    for path in (
        "/runs/link/assessment.json",
        "/runs/files/assessment.json",
        "/runs/files/audio/request-0001.16k.wav",
        "/runs/folder/audio/request-0001.16k.wav",
        "/runs/../outside/assessment.json",
        "/runs/..%2Foutside/assessment.json",
        "/runs/%00/assessment.json",
        f"{site.run}/audio/..%2F..%2F..%2Foutside%2Frequest-0001.16k.wav",
        f"{site.run}/server.log",
        "/static/..%2Fapp.py",
    ):
        with site.open_raw(path) as answer:
            assert answer.status == 404, path
    assert site.get("/runs/files/bundle.zip").status_code == 409
    for page in map(site.get, ("/", "/runs/files")):
        assert "unreadable" in page.text
        assert SECRET not in page.text


def test_downloads_are_the_signed_bytes_and_the_bundle_verifies(site):
    for name in ("assessment.json", "assessment.json.sig"):
        assert site.get(f"{site.run}/{name}").content == (site.folder / name).read_bytes()
    (site.sim.folder / "got.zip").write_bytes(site.get(f"{site.run}/bundle.zip").content)
    assert site.sim.cli("verify", "got.zip").code == 0


def test_audio_is_served_in_ranges(site):
    name = "audio/request-0002.source.wav"
    part = site.get(f"{site.run}/{name}", range="bytes=100-199")
    assert (part.status_code, part.content) == (206, (site.folder / name).read_bytes()[100:200])


def test_the_page_verifies_when_asked_and_finds_a_change(site):
    assert "It has not verified them" in site.get(site.run).text
    assert ">verified<" in site.get(f"{site.run}/custody").text
    shutil.copytree(site.folder, site.sim.runs / "changed")
    assert ">verified<" in site.get("/runs/changed/custody").text
    (site.sim.runs / "changed" / "server.log").unlink()
    page = site.get("/runs/changed").text
    assert (">verified<" in page, "has changed since it was verified" in page) == (False, True)
    found = site.get("/runs/changed/custody").text
    assert (">does not verify<" in found, "missing: server.log" in found, ">withheld<" in found) == (True, True, False)
    assert all(">does not verify<" in site.get(path).text for path in ("/", "/runs/changed"))


def test_case_text_and_server_output_stay_text(site):
    site.sim.script("startup", step("say", text=MARKUP), step("exit", code=1))
    assert site.sim.run().code == 4
    with site.open_raw(f"{site.run}/events") as stream:
        event = next(events_of(stream))
    for html in (site.get(site.run).text, site.get(f"/runs/{site.sim.latest.name}").text, "".join(event["rows"])):
        assert "&lt;img src=x" in html
        assert "<img" not in html
        assert "\u202e" not in html


def test_only_a_named_arm_can_be_submitted(site):
    for name in (site.sim.arm("by-path"), "by-path.toml", "../../by-path", "sh -c id"):
        answer = site.post(f"/queue/submit?arm={name}")
        assert answer.status_code == 409
        assert "no arm is named" in answer.json()["detail"]
    assert "campaign_jobs_queued 0\n" in site.get("/metrics").text


def test_a_live_run_is_measured_and_streamed_and_the_streams_end_with_the_daemon(sim):
    sim.script(2, step("host", grow_swap_mib=100), step("mark", name="second"), step("wait_for", name="go"))
    site = Site(sim)
    sim.cli("submit", sim.arm('an "arm"'))
    sim.reached("second")
    sample = 'campaign_run_swap_growth_bytes{arm="an \\"arm\\""} 104857600\n'
    metrics = wait_until(lambda: sample in (text := site.get("/metrics").text) and text, "the growth in /metrics")
    assert "# TYPE campaign_jobs_ended_total counter\n" in metrics
    assert 'campaign_run_cases_succeeded{arm="an \\"arm\\""} 1\n' in metrics
    assert "gpu_memory" not in metrics
    assert site.get(f"/runs/{sim.latest.name}/bundle.zip").status_code == 409

    with site.open_raw(f"/runs/{sim.latest.name}/events") as run, site.open_raw("/events") as overview:
        first = next(events_of(run))
        assert (len(first["rows"]), first["sealed"]) == (2, False)
        assert "Speaking case-2" in first["parts"]["verdict"]
        assert "job-1" in next(events_of(overview))["parts"]["queue"]
        site.daemon.process.send_signal(signal.SIGTERM)
        for stream in (run, overview):
            stream.read()  # raises if the stream was cut, not ended
    assert site.daemon.process.wait(PATIENCE_S) == 0
    (sim.stage / "go").touch()
    wait_until((sim.latest / "assessment.json").exists, "the run to end")


def test_a_watcher_who_never_reads_holds_up_neither_the_others_nor_the_daemon(sim):
    (folder := sim.runs / "wordy").mkdir(parents=True)
    (folder / "arm.json").write_text("{}")
    rows = ({"request_id": f"request-{n}", "case_id": "x" * 50_000, "failure": None} for n in range(201))
    (folder / "cases.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))  # more than a socket holds
    site = Site(sim)
    with site.open_raw("/runs/wordy/events"), site.open_raw("/runs/wordy/events") as reader:
        assert len(next(events_of(reader))["rows"]) == 200
        (folder / "assessment.json").write_text('{"outcome": "interrupted"}')
        assert "nterrupted" in next(event for event in events_of(reader) if event["sealed"])["parts"]["verdict"]
        assert site.get("/runs/wordy?page=2").text.count('<tr id="case-') == 1
        site.daemon.process.send_signal(signal.SIGTERM)
        assert site.daemon.process.wait(PATIENCE_S) == 0
    assert "Traceback" not in (sim.folder / "daemon.stderr").read_text()


@pytest.mark.long
def test_the_page_trusts_the_keys_of_its_jobs_and_says_how_each_began_and_why_it_stopped(sim, program):
    for name in ("daemons", "jobs"):
        subprocess.run([program("ssh-keygen"), "-qt", "ed25519", "-N", "", "-f", sim.folder / name], check=True)
    offer_arms(sim, "mine", cases=1)
    sim.script("cold", step("mark", name="begun"), step("wait_for", name="go"))
    site = Site(sim, "--key", "daemons", "--settle", "3600", "--settle-limit", "0")
    site.post("/queue/submit?arm=mine")
    sim.cli("submit", "mine", "--key", "jobs")
    sim.reached("begun")
    site.post("/queue/cancel?id=job-1")
    site.daemon.drained(1)
    (sim.stage / "go").touch()
    cancelled, complete = (f"/runs/{job['run_id']}" for job in site.daemon.drained(2))

    assert "ob-1 was cancelled" in site.get(cancelled).text
    assert site.post("/queue/restore?id=job-1").status_code == 409  # a run that has begun is never repeated
    assert all("began on a host that had not settled" in site.get(path).text for path in ("/", complete))
    assert all(">verified<" in site.get(f"{run}/custody").text for run in (cancelled, complete))


@pytest.mark.long
def test_one_qualify_command_is_one_qualification_with_the_arms_that_needed_no_job(sim):
    unchecked = {"min_cases": 3, "max_error_percent": "off"}
    kept, first, second, third = (
        sim.arm(name, promotion=unchecked, request={"body": {"size": name}})
        for name in ("kept", "first", "second", "third")
    )
    absent = sim.arm("absent", promotion=unchecked, server={"command": ["no-such-program", "{port}"]})
    baseline = sim.cli("run", kept, "--json").json["run_id"]
    site = Site(sim)
    site.post("/queue/pause")
    for arguments in ([first], [first], [kept, first, second, absent], [third, "--baseline", baseline]):
        assert sim.cli("qualify", *arguments, "--daemon", "--no-wait").code == 6
    listed = re.findall(r'href="/qualifications/(\d)"><strong>(.*?)<', site.get("/").text)
    assert listed == [("3", "third"), ("2", "first, second, kept, absent"), ("1", "first")]

    site.post("/queue/resume")
    site.daemon.drained(3)
    rows = re.findall(r'<th scope="row">\s*(?:<a [^>]*>)?<bdi>(\w+)', site.get("/report.html?qualification=2").text)
    assert sorted(rows) == ["absent", "first", "kept", "second"]
    gated = site.get("/report.html?qualification=3")  # the runs alone cannot say whether it is worse
    assert (gated.status_code, f"no worse than the baseline, {baseline}" in gated.text) == (409, True)


@pytest.mark.long
def test_the_queue_shows_how_much_of_a_model_has_been_fetched(sim):
    half, go_on = bytes(12 << 20), threading.Event()

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            for header in {"content-length": 2 * len(half), "etag": '"1"', "x-repo-commit": "0" * 40}.items():
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(half)
            go_on.wait(PATIENCE_S)
            self.wfile.write(half)

    offer_arms(sim, "mine", assets={"voice": {"repo": "some/voice", "revision": "0" * 40, "files": ["voice.bin"]}})
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub, ThreadPoolExecutor() as pool:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        sim.env |= {"HF_HUB_OFFLINE": "0", "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "NO_PROXY": "*"}
        site = Site(sim, may_fork=False)
        site.post("/queue/pause")
        submitted = pool.submit(site.post, "/queue/submit?arm=mine")
        wait_until(lambda: re.search(r"model: 1\d MiB of 24 MiB", site.get("/").text), "the progress", pause_s=0.3)
        assert "already on its way" in site.post("/queue/submit?arm=mine").text
        go_on.set()
        assert submitted.result().json()["id"] == "job-1"
        hub.shutdown()
    assert "fetching" not in site.get("/").text
