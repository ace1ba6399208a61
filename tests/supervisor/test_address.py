"""The port that a launched server is given."""

import socket

from campaign.supervisor import address


def test_the_port_is_one_that_the_system_hands_to_no_other_program_unless_it_is_taken(monkeypatch):
    ports = []
    for pid in range(4_000_000, 4_000_020):  # a few may be in use
        monkeypatch.setattr(address.os, "getpid", lambda pid=pid: pid)
        ports.append(address.free_address(None).port)
    assert len({port for port in ports if port < 32_768}) > 10

    with socket.create_server(("127.0.0.1", ports[-1])):
        assert address.free_address(None).port != ports[-1]
