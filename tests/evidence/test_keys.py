"""Keys and signatures, checked against OpenSSH itself."""

import subprocess
from datetime import UTC, datetime

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from campaign import CampaignError
from campaign.evidence.keys import signing_key
from campaign.evidence.signatures import BadSignature, allowed_signers, public_blob, sign, signer_of, signers_line


@pytest.fixture
def ssh_keygen(program):
    def call(*arguments, content=b""):
        return subprocess.run(
            [program("ssh-keygen"), *arguments], input=content, capture_output=True, check=True
        ).stdout

    return call


def test_the_key_is_made_once_and_kept_private(sim):
    first, second = sim.cli("key").stdout, sim.cli("key").stdout
    assert first == second
    assert first.split()[1:3] == ['namespaces="campaign-assessment"', "ssh-ed25519"]
    assert {path.name: path.stat().st_mode & 0o777 for path in sim.home.iterdir()} == {"signing_key": 0o600}


def test_our_signature_is_ssh_keygens_byte_for_byte(sim, ssh_keygen):
    sim.cli("key")
    key = sim.home / "signing_key"
    theirs = ssh_keygen("-Y", "sign", "-n", "campaign-assessment", "-f", key, content=b"verdict")
    assert sign(b"verdict", signing_key(key)) == theirs
    with pytest.raises(BadSignature, match="namespace 'git'"):
        signer_of(b"verdict", ssh_keygen("-Y", "sign", "-n", "git", "-f", key, content=b"verdict"))


def test_an_existing_key_can_be_named(sim, ssh_keygen):
    key = sim.folder / "id"
    ssh_keygen("-t", "ed25519", "-N", "open sesame", "-f", key)
    for passphrase, words in (("", "set CAMPAIGN_KEY_PASSPHRASE"), ("wrong", "the passphrase is wrong")):
        sim.env["CAMPAIGN_KEY_PASSPHRASE"] = passphrase
        refused = sim.run("--key", key)
        assert (refused.code, words in refused.stderr, sim.runs.exists()) == (2, True, False)
    sim.env["CAMPAIGN_KEY_PASSPHRASE"] = "open sesame"
    assert sim.run("--key", key).code == 0

    del sim.env["CAMPAIGN_KEY_PASSPHRASE"]
    (sim.folder / "signers").write_text("me " + (sim.folder / "id.pub").read_text())
    assert sim.cli("verify", "latest").code == 1
    assert sim.cli("verify", "latest", "--signers", "signers").code == 0
    sim.env["CAMPAIGN_SIGNING_KEY"] = str(key)
    assert sim.cli("verify", "latest").code == 0


@pytest.mark.parametrize(("name", "words"), [("id", "not an Ed25519 key"), ("id.pub", "not an OpenSSH private key")])
def test_the_wrong_kind_of_key_is_named(tmp_path, ssh_keygen, name, words):
    ssh_keygen("-t", "ecdsa", "-N", "", "-f", tmp_path / "id")
    with pytest.raises(CampaignError, match=words):
        signing_key(tmp_path / name)


@pytest.mark.parametrize(
    ("options", "allowed"),
    [
        ("", True),
        ('namespaces="git,campaign-*"', True),
        ('namespaces="git"', False),
        ('namespaces="*,!campaign-assessment"', False),
        ('valid-after="20300101Z",valid-before="20400101"', True),
        ('valid-before="203001011200Z"', False),
        ('valid-after="20400101"', False),
        ("cert-authority", False),
    ],
)
def test_options_in_a_signers_file_are_honoured(tmp_path, options, allowed):
    blob = public_blob(Ed25519PrivateKey.generate())
    (tmp_path / "signers").write_text(f"me {options} {signers_line(blob).split(' ', 2)[2]} a comment\n")
    assert (blob in allowed_signers(tmp_path / "signers", datetime(2035, 1, 1, tzinfo=UTC))) == allowed


def test_a_bare_public_key_is_no_signers_file(tmp_path):
    (tmp_path / "signers").write_text(signers_line(public_blob(Ed25519PrivateKey.generate())).split(" ", 2)[2])
    with pytest.raises(CampaignError, match="line 1: this is not a signer; write NAME ssh-ed25519 KEY"):
        allowed_signers(tmp_path / "signers", datetime.now(UTC))
