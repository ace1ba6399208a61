"""What is taken for a secret, and what is left alone. Every key here is made up."""

import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from campaign.arms.arm_file import read_arm
from campaign.arms.catalog import known_arms
from campaign.arms.secrets import hashable_variables, masked_settings
from campaign.arms.settings import Setting
from campaign.support.privacy import KnownSecrets
from campaign.support.secret_patterns import masked_text
from campaign.support.secret_values import MASK, is_guessable

WORDS = "plain-words-only"  # has no shape of a key, so only its name or its place can give it away
COMMIT = "3f1c9a7be24d05861fa0c7d93b5e48a1726cd0e9"


def command(*words):
    return {"server": {"command": ["serve", *words]}}


def env(**values):
    return {"server": {"env": values}}


def body(**fields):
    return {"request": {"body": fields}}


PASSWORDS_IN_DISGUISE = ("$UPPER", "$UPER_SECRET", "$ECRET123!", "$ecret", "x.key", "notes.txt", "my.pass(1)", "a_b[0]")
PLACES_OF_A_PASSWORD = (
    lambda password: env(DB_PASSWORD=password),
    lambda password: body(password=password),
    lambda password: command("--password", password),
    lambda password: command("-p", password),
    lambda password: command(f"--password={password}"),
    lambda password: command("-e", f"PASSWORD={password}"),
    lambda password: command("-c", f"exec serve --password '{password}'"),
    lambda password: command("--config", json.dumps({"password": password})),
    lambda password: command("--proxy", f"http://me:{password}@proxy.example"),
    lambda password: env(DSN=f"Server=db;Password={password};Port=5432"),
    lambda password: {"request": {"path": f"/speak?password={password}&speed=1"}},
)


@pytest.mark.parametrize(
    ("tables", "secret"),
    [
        *((env(**{name: WORDS}), WORDS) for name in ("OPENAI_API_KEY", "HF_TOKEN", "PGPASSWORD", "DB_PASS", "KEY")),
        *((env(**{name: WORDS}), WORDS) for name in ("AWS_SECRET_ACCESS_KEY", "AZURE_SPEECH_KEY", "TTS_AUTH")),
        *((env(**{name: WORDS}), WORDS) for name in ("SPEECH_KEY", "VOICE_TOKEN", "MODEL_KEY", "TTS_API_KEY_2")),
        *((body(**{name: WORDS}), WORDS) for name in ("api_key", "apiKey", "xi-api-key", "token", "password")),
        *((command(flag, WORDS), WORDS) for flag in ("--api-key", "--hf-token", "--password", "--token")),
        (command(f"--api-key={WORDS}"), WORDS),
        (command("--password=two words"), "words"),
        (command("-e", f"API_KEY={WORDS}"), WORDS),
        (command("-H", f"Authorization: Bearer {WORDS}"), WORDS),
        (command("--header", f"X-Api-Key: {WORDS}"), WORDS),
        (command("-c", f"TOKEN={WORDS} exec serve --port {{port}}"), WORDS),
        (command("-c", f"exec serve --api-key '{WORDS}' --port {{port}}"), WORDS),
        (command("--config", json.dumps({"api_key": WORDS})), WORDS),
        (command("--proxy", f"http://me:{WORDS}@proxy.example:3128"), WORDS),
        (command("--proxy", "http://me:p@ss/w0rd@proxy.example"), "w0rd"),
        (command("--proxy", "http://me@corp.example:Summer2024@proxy.example"), "Summer"),
        (command("--password", "Pa$$W0RD"), "W0RD"),
        (command(f"me:{WORDS}@db.example"), WORDS),
        (command("-u", f"me:{WORDS}"), WORDS),
        (command("--api-key", "first-of-two", "second-of-2x9"), "first-of-two"),
        (env(CACHE=f"redis://:{WORDS}@cache.example"), WORDS),
        (env(DSN=f"Server=db;User Id=me;Password={WORDS};"), WORDS),
        (env(UPSTREAM="sk-madeUp0123456789abcdef"), "madeUp"),
        (env(UPSTREAM="Zx81kQp0Lm3vTt7r"), "Zx81"),
        (env(API_KEY="123456789012"), "123456789012"),
        (env(PASSWORD="abc(def)ghi[jk"), "ghi"),
        (env(PASSWORD="$ecretly_mine"), "ecretly"),
        (env(PASSWORD="correct horse battery"), "horse"),
        (body(auth={"user": "me", "value": WORDS}), WORDS),
        (body(headers=[{"name": "X-Api-Key", "value": WORDS}]), WORDS),
        (body(ref_audio=f"https://files.example/me.wav?X-Amz-Signature={COMMIT}"), COMMIT),
        ({"request": {"path": f"/speak?voice=amy&token={WORDS}&speed=1"}}, WORDS),
        ({"request": {"path": f"/speak?key={WORDS}"}}, WORDS),
        ({"request": {"path": "/hook/Zx81kQp0Lm3vTt7r/speak"}}, "Zx81"),
        ({"server": {"setup": [{"path": "/login", "body": {"password": WORDS}}]}}, WORDS),
        *(
            (command("-p", password), password)
            for password in ("hunter22", WORDS, "Summer2024!", "20261229", "HUNTER22")
        ),
        *((command(argument), "hunter22") for argument in ("-phunter22", "-p=hunter22")),
        (command("-p", "8080:80", "image", "-p", "hunter22"), "hunter22"),
        (command("-c", f"mkdir -p cache && exec serve -p {WORDS} --port {{port}}"), WORDS),
        (command("-c", "sshpass -p 'two words' ssh host"), "words"),
        (command("redis-cli", "-h", "cache", "-a", WORDS), WORDS),
        (command("-c", f"mosquitto_pub -u me -P {WORDS}"), WORDS),
        *((place(password), password) for place in PLACES_OF_A_PASSWORD for password in PASSWORDS_IN_DISGUISE),
        *((env(API_KEY=password), password) for password in PASSWORDS_IN_DISGUISE),
        (env(PASSWORD="$UPER_KEY"), "UPER"),
        ({"description": f"Ours, with api_key={WORDS}"}, WORDS),
    ],
)
def test_a_secret_is_known_by_its_name_its_place_or_its_shape(tables, secret):
    masked = masked_settings(tables)
    assert (secret in json.dumps(masked), MASK in json.dumps(masked)) == (False, True)
    assert masked_settings(masked) == masked


@pytest.mark.parametrize(
    "tables",
    [
        body(
            max_tokens=1024, max_new_tokens="2048", tokenizer="bert-base-uncased", eos_token="<|end|>", seed=123456789
        ),
        body(voice="21m00Tcm4TlvDq8ikWAM", model="Qwen/Qwen3-TTS-12Hz-0.6B", speaker_id=COMMIT, low_pass=8000),
        body(max_new_token=2048, start_of_human_token=128259, f0up_key=1200, voice_key="af_heart"),
        body(ref_text="Your password is hunter22, and your pin: 1234."),
        command("--from", "git+ssh://git@example.com:org/tts.git@main"),
        command("--cpu-pin", "0-3", "--sig=0.667", "--checkpoint", "s2Gv2ProPlus", "npm:kokoro-js@1.2.0"),
        env(OPENAI_API_KEY="ollama", API_KEY="test-key", MODEL_KEY="kokoro", NCCL_SOCKET_IFNAME="enp5s0f1np1"),
        command("run", "-u", "nobody:nogroup", "-e", "PWD=/app", "--pass", "final"),
        body(voice="sk-SK-ViktoriaNeural", time_signature="3/4 waltz"),
        body(revision=COMMIT, model_hash=COMMIT, stop_token_id=151645, key="C minor", cache_key="voices"),
        body(instructions="Say the password slowly, like a secret.", ref_text="My key is under the mat."),
        body(ref_audio="data:audio/wav;base64,UklGRiQAAABXQVZFZm10IBAAAAABAAEA"),
        command("--max-tokens", "4096", "--tokenizer", "org/tok", "--revision", COMMIT, f"org/model@{COMMIT}"),
        command("--api-key-file", "/run/secrets/key", "--ssl-keyfile", "tls/server.pem", "--no-auth", "serve"),
        command("--api-key", "{vars.key}", "--token", "$TOKEN", "--api-key", "EMPTY"),
        command("run", "-p", "127.0.0.1:{port}:8880", "-u", "1000:1000", f"org/tts:v1@sha256:{COMMIT}{COMMIT[:24]}"),
        command("--model", f"/models/snapshots/{COMMIT}", "--dtype", "bfloat16", "en_US-ljspeech-medium.onnx"),
        command("-m", "uvicorn", "api.src.main:app", "--arch", "Wav2Vec2ForCTC", "--quant", "Q4_K_M"),
        env(TOKENIZERS_PARALLELISM="false", MAX_TOKENS="4096", HF_TOKEN_PATH="/run/token", OMP_NUM_THREADS="2"),
        env(PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True", EOS_TOKEN="endoftext", MODEL_REVISION=COMMIT),
        env(CUDA_VISIBLE_DEVICES="GPU-8932f937-d72c-4106-c12f-20bd9faed9f6", HF_HUB_DISABLE_IMPLICIT_TOKEN="1"),
        {"request": {"path": "/v1/text-to-speech/21m00Tcm4TlvDq8ikWAM/stream?output_format=pcm_24000&max_tokens=9"}},
        *(command("-p", port) for port in ("8080", "{port}", "8880:8880", "{port}:80/tcp", "[::1]:80:80", "$PORT", 80)),
        *(command("-p", value) for value in ("3.12", "python3.12", "./env", "/opt/env", "MemoryMax=2G", "{vars.p}")),
        command("docker", "compose", "-f", "tts.yml", "-p", "speech", "up", "-preset", "-p8080:80", "-a", "stdout"),
        command("-c", 'mkdir -p voices && exec serve -p "$PORT" --password "$MINE" --token $OTHER'),
        command("-c", "serve(password=os.environ['X'], token=args.get('token'))"),
        command("--ssl-key", "server.key", "--password", "$DB_PASSWORD", "--api-key", "$HF_TOKEN", "--pass", "${X}"),
        env(GOOGLE_APPLICATION_CREDENTIALS="account.json", API_KEY="keys/tts.txt"),
        *(read_arm(path).as_typed() for path in known_arms().values()),
    ],
)
def test_ordinary_settings_are_left_alone(tables):
    assert masked_settings(tables) == json.loads(json.dumps(tables))


@pytest.mark.parametrize(
    "prose",
    [
        "HTTP 401: Invalid API key provided",
        'HTTP 401: {"error": {"message": "Incorrect token", "code": "invalid_api_key"}}',
        "HTTP 500: KeyError: 'speaker'; unexpected token: 151645 at position 3",
        "HTTP 400: max_tokens=99999 is too large",
        "HTTP 401: Authorization header is missing",
        "usage: serve [-h] [-p PORT] -p PORT; the -p option is needed",
        "    login(password=self.config.get(name))",
    ],
)
def test_an_error_that_only_speaks_of_keys_stays_readable(prose):
    assert masked_text(prose) == prose


def test_a_masked_message_that_was_cut_anywhere_holds_nothing_to_mask():
    message = masked_text(f'no: api_key={WORDS}, "password": "{WORDS}", Bearer {WORDS} at http://me:{WORDS}@db')
    assert WORDS not in message
    for length in range(len(message)):
        assert masked_text(cut := message[:length] + "...") == cut


PIECES = [
    "token",
    "--api-key",
    "password",
    "Bearer",
    "http://",
    "me",
    "abc123",
    "Zx81kQp0Lm3v",
    "-p",
    "$UPPER",
    "x.key",
    *" =:@?&\"',;/",
]


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_masking_twice_changes_nothing(text):
    """Or a run that was masked as it was written would later be taken to hold a secret."""
    assert masked_text(masked := masked_text(text)) == masked
    assert masked_settings(masked := masked_settings(command(text))) == masked


@pytest.mark.parametrize(
    "piece", ["a", "a:", "token=", "://", '"', "-u ", "-p ", "mkdir -p ", "sk-", "eyJ", "aB3", "key "]
)
def test_the_time_to_search_a_text_grows_with_its_length_and_no_faster(piece):
    def seconds(length):
        began = time.process_time()
        masked_settings(command(piece * (length // len(piece))))
        return time.process_time() - began

    assert seconds(40_000) < 24 * seconds(5_000) + 0.1


def test_a_short_or_chosen_secret_is_guessable_and_a_real_key_is_not():
    assert all(map(is_guessable, ("hunter2", "123456789012", "Summer2024!", "P@ssw0rd123", "BlueHorse42")))
    assert not any(map(is_guessable, ("Zx81kQp0Lm3v", "k7#Qp2xL", "token-abc123", COMMIT)))


def test_a_short_password_that_is_masked_only_as_a_copy_is_still_guessable():
    assert Setting(("server", "command", 2), "-p", "hunter22").is_guessable(KnownSecrets(["hunter22"]))


def test_only_a_short_secret_is_kept_out_of_the_digest_of_a_sweeps_variables():
    variables = {"db": "postgres://me:hunter2@db.example/voices", "token": COMMIT, "python": "python3"}
    hashable = hashable_variables(read_arm(known_arms()["piper-ljspeech"]), variables, KnownSecrets())
    assert hashable == variables | {"db": "postgres://me:[secret]@db.example/voices"}
