"""Serves one Piper voice with speaches, offline. Run it with speaches' own Python; it imports nothing of campaign's.

speaches finds models only in a Hugging Face cache, in a layout of its own, and takes whichever revision it meets
first. So this gives it a cache that holds exactly the arm's voice, and changes nothing in the server.
"""

import argparse
import hashlib
import os
import shutil
import sys
from pathlib import Path

HOME = Path("speaches-piper-home")
# The tags by which speaches knows a Piper voice.
CARD = "---\nlibrary_name: onnx\npipeline_tag: text-to-speech\ntags: [speaches, piper]\n---\n"


def lay_out(home: Path, voice: Path, model: str) -> None:
    shutil.rmtree(home / "hub", ignore_errors=True)
    revision = hashlib.sha1(os.fsencode(voice), usedforsecurity=False).hexdigest()
    snapshot = home / "hub" / f"models--{model.replace('/', '--')}" / "snapshots" / revision
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to(voice)
    (snapshot / "config.json").symlink_to(f"{voice}.json")
    (snapshot / "README.md").write_text(CARD)
    # speaches expects both in its working folder. With no aliases, a model's name means only itself.
    (home / "model_aliases.json").write_text("{}")
    (home / "realtime-console" / "dist").mkdir(parents=True, exist_ok=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--voice", type=Path, required=True, help="a Piper .onnx file, with its .onnx.json beside it")
    parser.add_argument("--model", required=True, help="the name that requests will use")
    parser.add_argument("--port", type=int, required=True)
    arguments = parser.parse_args()
    voice, home = arguments.voice.absolute(), HOME.absolute()
    for file in (voice, Path(f"{voice}.json")):
        if not file.is_file():
            sys.exit(f"there is no file {file}; --voice takes a Piper .onnx file with its .onnx.json beside it")
    lay_out(home, voice, arguments.model)
    os.chdir(home)
    os.environ.update(HF_HUB_CACHE=str(home / "hub"), HF_HUB_OFFLINE="1")  # read once, on import
    try:
        import uvicorn
        from speaches.main import create_app
    except ImportError as error:
        sys.exit(f"{sys.executable} cannot import speaches ({error}); name the Python of its environment")
    uvicorn.run(create_app(), host="127.0.0.1", port=arguments.port)


if __name__ == "__main__":
    main()
