"""The system's own Chromium and Firefox, headless, under Playwright."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager, nullcontext
from pathlib import Path

from simulator.driver import PATIENCE_S, wait_until

GREEN = "rgb(17, 115, 59)"  # of the pages, in the light scheme
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def chromium(playwright, program):
    flags = [*OFFLINE, "--autoplay-policy=no-user-gesture-required"]
    return playwright.chromium.launch(executable_path=program("chromium"), args=flags)


@contextmanager
def firefox(playwright, program):
    """Over WebDriver BiDi, which needs no patched build."""
    options = {"executable_path": program("firefox"), "firefox_user_prefs": {"media.autoplay.default": 0}}
    with (
        silent_speaker(program("pulseaudio")) if sys.platform == "linux" else nullcontext({}) as speaker,
        playwright.firefox.launch(channel="moz-firefox", env=os.environ | speaker, **options) as launched,
    ):
        yield launched


@contextmanager
def silent_speaker(pulseaudio):
    """Firefox plays nothing without a sound device. Yields the variable that leads it to one."""
    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder, "socket")
        modules = ["module-null-sink norewinds=1", f"module-native-protocol-unix socket={socket} auth-anonymous=1"]
        command = [
            pulseaudio,
            "-n",
            "--exit-idle-time=300",
            "--log-level=error",
            "--use-pid-file=no",
            *(f"--load={each}" for each in modules),
        ]
        with subprocess.Popen(command, env={"HOME": folder, "XDG_RUNTIME_DIR": folder}) as server:
            try:
                wait_until(socket.exists, "PulseAudio")
                yield {"PULSE_SERVER": f"unix:{socket}"}
            finally:
                server.terminate()


@contextmanager
def page_in(browser):
    """In a context of its own. Fails the test if a script breaks, or the content security policy blocks something."""
    faults = []

    def note_if_blocked(line):
        if "Content Security Policy" in line.text.replace("-", " "):
            faults.append(line.text)

    page = browser.new_context().new_page()
    page.set_default_timeout(PATIENCE_S * 1000 / 2)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", note_if_blocked)
    yield page
    for context in browser.contexts:
        context.close()
    assert faults == [], faults
