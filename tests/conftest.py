import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import settings
from simulator.driver import Sim

REPOSITORY = Path(__file__).parent.parent
ALSO_KNOWN_AS = {"chromium": ("google-chrome", "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome")}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
# A shell has its background jobs ignore Ctrl-C, and every command that a test starts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def sim(tmp_path):
    simulator = Sim(tmp_path)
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
