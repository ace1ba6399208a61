"""faster-cosyvoice's server, with its speech tokenizer taken from a given file. It imports nothing of campaign's.

Left alone, the server downloads that model as it starts. Every other argument goes to the server.
"""

import argparse
import sys
import tempfile
from pathlib import Path

CACHED_AS = "speech_tokenizer_v3_25hz.onnx"  # s3tokenizer's name for it


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--speech-tokenizer", type=Path, required=True, help="speech_tokenizer_v3.onnx")
    arguments, for_the_server = parser.parse_known_args()
    if not arguments.speech_tokenizer.is_file():
        parser.error(f"--speech-tokenizer: there is no file {arguments.speech_tokenizer}")
    try:
        import s3tokenizer
        from faster_cosyvoice.server import cli
    except ImportError as error:
        sys.exit(f"{sys.executable} cannot import faster-cosyvoice ({error}); run `uv sync --frozen` in its checkout")

    download_and_load = s3tokenizer.load_model

    def load_model(name: str):
        with tempfile.TemporaryDirectory() as cache:
            Path(cache, CACHED_AS).symlink_to(arguments.speech_tokenizer.absolute())
            return download_and_load(name, download_root=cache)

    s3tokenizer.load_model = load_model
    cli.main(for_the_server)


if __name__ == "__main__":
    main()
