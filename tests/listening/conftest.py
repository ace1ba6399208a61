import pytest
from simulator.listeners import arm_and_control, copy_machine


@pytest.fixture(scope="session")
def machine(tmp_path_factory):
    return arm_and_control(tmp_path_factory.mktemp("machine"))


@pytest.fixture
def runs(machine, sim, monkeypatch):
    return copy_machine(machine, sim, monkeypatch)


@pytest.fixture
def run(runs):
    return runs[0]
