"""What a name says about a file, a folder or an option. Pure."""

import os
import re

# Servers only read these. The other model formats also serve for caches and saved state.
_WEIGHTS = (".onnx", ".ort", ".safetensors", ".gguf", ".ggml", ".pth", ".ckpt", ".tflite", ".nemo", ".flitevox")
MODEL_SUFFIXES = (*_WEIGHTS, ".pt", ".bin", ".npz", ".npy", ".pb", ".h5", ".engine", ".plan", ".model", ".htsvoice")
_SCRIPTS = (".py", ".sh", ".js", ".mjs", ".jar")
_CLIPS = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a")
_SETTINGS = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf")

_LITTER = re.compile(
    r".*\.(log(\.[\d_-]+)?(\.gz)?|pid|lock|pyc|swp|tmp|partial|incomplete)|.*(~|-wal|-shm|-journal)"
    r"|\._.*|\.DS_Store|nohup\.out|CACHEDIR\.TAG"
)
_TOOL_FOLDERS = re.compile(r"__pycache__|\.(git|hg|svn|locks|idea|vscode|\w+_cache)|node_modules|(site|dist)-packages")
_CREDENTIALS = re.compile(
    r"\.env(\..*)?|\.netrc|id_(rsa|ecdsa|ed25519)|.*\.(env|pem|key|p12|pfx)"
    r"|(.*[._-])?(token|secrets?|password|passwd|credentials|api[_-]?keys?)(\.(txt|json|ya?ml|toml))?",
    re.IGNORECASE,
)
_SECRET_FILE = re.compile(r"(key|token|secret|password|passwd|credentials?)[_-]?(file|path)?$", re.IGNORECASE)
_OPTIMISED = re.compile(r"(\b|_)opt(\b|_|imi)", re.IGNORECASE)
_LIBRARY = re.compile(r".*\.(so(\.[\w.]+)?|dylib)|locale-archive|dyld_shared_cache.*")

_OUTPUT_WORDS = {"log", "logs", "logfile", "logdir", "pid", "pidfile", "tmp", "temp", "tmpdir", "socket", "uds"}
_OUTPUT_WORDS |= {"out", "outdir", "output", "outputs"}
_MODEL_WORDS = {"", "m", "model", "voice", "checkpoint", "ckpt", "weights"}
_SETTINGS_WORDS = {"config", "configuration", "conf", "cfg", "settings"}
_PLACE_WORDS = {"dir", "directory", "folder", "path", "file", "root", "home", "to"}
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?", re.IGNORECASE)


def is_python(program: str) -> bool:
    return bool(_PYTHON.fullmatch(os.path.basename(program)))


def is_model(path: str) -> bool:
    return path.lower().endswith(MODEL_SUFFIXES)


def is_weights(path: str) -> bool:
    return path.lower().endswith(_WEIGHTS)


def is_script(path: str) -> bool:
    return path.endswith(_SCRIPTS)


def is_settings(path: str) -> bool:
    return path.lower().endswith(_SETTINGS)


def is_clip(path: str) -> bool:
    return path.lower().endswith(_CLIPS)


def is_fixed(option: str, path: str) -> bool:
    """Whether it is given as the model or the configuration, and not as saved state or an optimised copy."""
    if is_weights(path):
        return _subject_of(option) in _MODEL_WORDS and not _OPTIMISED.search(f"{option} {stem_of(path)}")
    return is_settings(path) and bool({_subject_of(option), _subject_of(stem_of(path))} & _SETTINGS_WORDS)


def is_library(path: str) -> bool:
    return bool(_LIBRARY.fullmatch(os.path.basename(path)))


def is_litter(path: str) -> bool:
    """A log, a lock or an editor's draft."""
    return bool(_LITTER.fullmatch(os.path.basename(path)))


def is_tool_folder(name: str) -> bool:
    return bool(_TOOL_FOLDERS.fullmatch(name))


def holds_credentials(path: str) -> bool:
    return bool(_CREDENTIALS.fullmatch(os.path.basename(path)))


def stem_of(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def is_settings_of(model: str, path: str) -> bool:
    """Whether it holds that model's settings, as voice.onnx.json and voice.yaml do for voice.onnx."""
    return is_settings(path) and stem_of(path) in (os.path.basename(model), stem_of(model))


def names_output(name: str) -> bool:
    """Whether it names a place for output, as --log-file, OUTPUT_DIR and tmp do, and --log-config does not."""
    return _subject_of(name) in _OUTPUT_WORDS


def names_secret(name: str) -> bool:
    return bool(_SECRET_FILE.search(name))


def names_cache(name: str) -> bool:
    return _subject_of(name).endswith(("cache", "caches", "cachedir")) or name == "HF_HOME"


def _subject_of(name: str) -> str:
    """Its last word that says more than "path" does: "model" for --voice-model-dir."""
    words = [word for word in re.findall(r"[a-z\d]+", name.lower()) if word not in _PLACE_WORDS]
    return words[-1] if words else ""
