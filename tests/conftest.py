import gc
import itertools
import os
import shutil
import signal
import sys
from contextlib import ExitStack
from functools import cache

import psutil
import pytest
from hypothesis import settings
from simulator.browsers import chromium, firefox, page_in
from simulator.driver import PATIENCE_S, Sim, plain_environment
from simulator.forking import Forker
from simulator.paths import REPOSITORY

ALSO_KNOWN_AS = {
    "chromium": ("google-chrome", "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"),
    "firefox": ("firefox-esr", "/Applications/Firefox.app/Contents/MacOS/firefox"),
}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
# A shell has its background jobs ignore Ctrl-C, and every command that a test starts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--no-fork", action="store_true", help="start every command in a new interpreter")


def pytest_configure(config):
    if sys.platform == "linux" and not config.getoption("--no-fork"):  # macOS's libraries do not survive a fork
        # Two take turns. Forks of one share its hash seed, which would hide a result that depends on a set's order.
        forkers = [Forker(plain_environment()) for _ in range(2)]
        Sim.forkers = itertools.cycle(forkers)
        for forker in forkers:
            config.add_cleanup(forker.close)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Two for each core, as the tests wait for as long as they compute."""
    return min(2 * psutil.cpu_count(), 12)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if "browsers" in item.fixturenames:
            item.add_marker("browser")


def pytest_collection_finish():
    gc.freeze()  # or every full collection searches all the tests and all that they import


@pytest.fixture
def sim(tmp_path, request):
    simulator = Sim(tmp_path, has_models=bool(request.node.get_closest_marker("piper")))
    yield simulator
    simulator.close()


@pytest.fixture(scope="session")
def program():
    """Finds a system program. Without it a test skips, except in CI, which must install it."""

    def find(name):
        if not (path := next(filter(None, map(shutil.which, [name, *ALSO_KNOWN_AS.get(name, ())])), None)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
        return path

    return find


@pytest.fixture
def reference_data():
    """Other people's files, which are kept beside the checkout and not in it."""
    folder = REPOSITORY.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the reference data is not beside this checkout")
    return folder


@pytest.fixture(scope="module")
def browsers(program):
    """Gives the browser that `chromium` or `firefox` launches. Each is started when it is first asked for."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE_S * 1000 / 2)
    with sync_playwright() as playwright, ExitStack() as launched:
        yield cache(lambda launch: launched.enter_context(launch(playwright, program)))


@pytest.fixture
def browser(browsers):
    return browsers(chromium)


@pytest.fixture
def page(browser):
    with page_in(browser) as opened:
        yield opened


@pytest.fixture(params=[chromium, firefox])
def each_page(browsers, request):
    """For a test of playback, which then runs in each browser."""
    with page_in(browsers(request.param)) as opened:
        yield opened
