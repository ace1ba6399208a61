"""The guard must stay small, or it is paged out just when it is needed."""

import os

HEAVY = {"campaign", "pydantic", "httpx", "structlog", "numpy", "rich", "asyncio", "hashlib"}
SPY = """
import sys

if "monitors.guard" in sys.orig_argv:
    imports = open({path!r}, "w", buffering=1)
    sys.addaudithook(lambda event, arguments: event == "import" and print(arguments[0], file=imports))
"""


def test_the_guard_loads_nothing_heavy_in_a_whole_run(sim):
    (spy := sim.folder / "spy").mkdir()
    (spy / "sitecustomize.py").write_text(SPY.format(path=str(spy / "imports")))
    sim.env["PYTHONPATH"] += f"{os.pathsep}{spy}"
    assert sim.run(gates={"max_server_memory": "4GiB"}).code == 0

    modules = (spy / "imports").read_text().split()
    assert "monitors.sampler" in modules
    assert {module.partition(".")[0] for module in modules} & HEAVY == set()
