"""The web page's safeguards, files and streams, through a real daemon's socket."""

import http.client
import json
import os
import shutil
import signal
import sys
from urllib.parse import urlsplit

import httpx
import pytest
from simulator.daemon import start_daemon
from simulator.driver import PATIENCE_S, Sim, step, wait_until
from simulator.hostile import MARKUP, hostile_run

from campaign.daemon.web.access import is_our_name

SECRET = "kept outside every run"


class Site:
    def __init__(self, sim):
        self.sim, self.daemon = sim, start_daemon(sim, "--http", "127.0.0.1:0")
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
    files = ("", "/events", "/custody", "/assessment.json", "/bundle.zip", "/audio/request-0001.16k.wav")
    pages = ("/", "/events", "/metrics", "/static/page.js", "/nowhere", *(site.run + name for name in files))
    for path in pages:
        assert site.ask(path).status_code == 401, path
    for wrong in ("", site.token[:-1], "%C3%A9"):
        assert site.ask(f"/?token={wrong}").status_code == 401
        assert site.ask("/", authorization=f"Bearer {wrong}".strip()).status_code == 401
        assert site.ask("/", cookie=f"campaign_{urlsplit(site.origin).port}={wrong}").status_code == 401
    assert site.ask(f"/queue/pause?token={site.token}", "POST").status_code == 401
    assert site.daemon.status()["paused"] is False


def test_the_token_moves_from_the_address_to_a_cookie(site):
    answer = site.ask(f"{site.run}?page=1&token={site.token}")
    assert (answer.status_code, answer.headers["location"]) == (303, f"{site.run}?page=1")
    cookie, *flags = answer.headers["set-cookie"].split("; ")
    assert {"HttpOnly", "SameSite=lax"} <= set(flags)
    page = site.ask("/", cookie=cookie)
    assert page.status_code == 200
    assert site.token not in page.text + site.get("/metrics").text
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert "unsafe" not in page.headers["content-security-policy"]
    assert site.ask(f"//elsewhere.invalid?token={site.token}").headers["location"] == "/elsewhere.invalid"
    assert site.ask("/queue/resume", "POST", cookie=cookie).status_code == 403
    assert site.ask("/queue/resume", "POST", cookie=cookie, origin=site.origin).status_code == 204


def cookie_of(site):
    return site.ask(f"/?token={site.token}").headers["set-cookie"].partition(";")[0]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a second loopback address")
def test_the_cookie_is_no_token_and_does_not_work_from_another_address(site):
    cookie = cookie_of(site)
    assert site.ask("/", authorization=f"Bearer {cookie.partition('=')[2]}").status_code == 401
    with httpx.Client(transport=httpx.HTTPTransport(local_address="127.0.0.2"), trust_env=False) as elsewhere:
        assert elsewhere.get(site.origin, headers={"cookie": cookie}).status_code == 401
        assert elsewhere.get(f"{site.origin}/?token={site.token}", follow_redirects=True).status_code == 200


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="needs root on Linux, to be another user")
def test_the_cookie_does_not_work_for_another_user_of_this_host(site):
    cookie, address = cookie_of(site), urlsplit(site.origin)

    def status_as(uid):
        connection = http.client.HTTPConnection(address.netloc, timeout=PATIENCE_S)
        connection.connect()
        os.fchown(connection.sock.fileno(), uid, -1)
        connection.request("GET", "/", headers={"cookie": cookie, "connection": "close"})
        with connection.getresponse() as answer:
            return answer.status

    assert [status_as(0), status_as(65534)] == [200, 401]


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
    (site.sim.runs / "changed" / "server.log").write_text("added later")
    assert ">does not verify<" in site.get("/runs/changed/custody").text


def test_case_text_and_server_output_stay_text(site):
    site.sim.script("startup", step("say", text=MARKUP), step("exit", code=1))
    assert site.sim.run().code == 4
    with site.open_raw(f"{site.run}/events") as stream:
        (event,) = events_of(stream)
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
        assert (len(first["rows"]), first["over"]) == (2, False)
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
        assert "Interrupted" in list(events_of(reader))[-1]["parts"]["verdict"]
        assert site.get("/runs/wordy?page=2").text.count('<tr id="case-') == 1
        site.daemon.process.send_signal(signal.SIGTERM)
        assert site.daemon.process.wait(PATIENCE_S) == 0
    assert "Traceback" not in (sim.folder / "daemon.stderr").read_text()
