"""A server behind TLS, which takes another way through the client than a plain one."""

import asyncio
import datetime
import ipaddress
import json
import ssl
import threading

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from simulator.answers import engine_at
from websockets.sync.server import serve

from campaign.speech.exchange import Exchange
from campaign.speech.http import HttpClient


def write_certificate(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + private)


def speak(connection):
    while "input.done" not in connection.recv():
        pass
    for message in ("audio.start", b"abcd", "audio.done", "session.done"):
        connection.send(message if isinstance(message, bytes) else json.dumps({"type": message}))
    connection.recv()


@pytest.fixture
def url(tmp_path):
    write_certificate(tmp_path / "server.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem")

    def plain(connection, request):
        return connection.respond(200, "abcd") if request.path == "/plain" else None

    with serve(speak, "127.0.0.1", 0, ssl=context, process_request=plain) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"https://127.0.0.1:{server.socket.getsockname()[1]}"


async def over_http(url, exchange):
    async with HttpClient(url, {}) as client:
        await client.fetch("/plain", None, exchange, timeout_s=60, limit_bytes=100)


async def over_a_websocket(url, exchange):
    await engine_at(url, "openai-ws").speak({}, "Hi.", exchange, timeout_s=60)


@pytest.mark.parametrize("ask", [over_http, over_a_websocket])
def test_only_a_trusted_server_is_heard(ask, url, tmp_path, monkeypatch):
    asyncio.run(ask(url, refused := Exchange()))
    assert "CERTIFICATE_VERIFY_FAILED" in refused.failure.message

    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "server.pem"))
    asyncio.run(ask(url, heard := Exchange()))
    assert (heard.failure, heard.body) == (None, b"abcd")
    assert 0 < heard.reads[-1][0] <= heard.total_s * 1000
