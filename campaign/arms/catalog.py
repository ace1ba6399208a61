"""Where arms and corpora live: the user's ./configs/arms, then the shipped ones."""

import os
from pathlib import Path

from campaign.arms.arm_file import did_you_mean
from campaign.support.errors import CampaignError

_PACKAGE = Path(__file__).resolve().parent.parent
SHIPPED = _PACKAGE / "_configs" if (_PACKAGE / "_configs").is_dir() else _PACKAGE.parent / "configs"


def _named(folder: Path, suffix: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted(folder.glob(f"*{suffix}")) if not path.name.startswith(".")}


def known_arms() -> dict[str, Path]:
    return _named(SHIPPED / "arms", ".toml") | _named(Path("configs/arms"), ".toml")


def is_shipped(path: Path) -> bool:
    return path.resolve().parent == SHIPPED / "arms"


def find_arm(reference: str) -> Path:
    if reference.lower().endswith(".toml") or "/" in reference:
        return Path(os.path.expanduser(reference))
    arms = known_arms()
    if reference not in arms:
        nearby = [*arms, *(path.name for path in Path().glob("*.toml"))]
        advice = did_you_mean(reference, nearby) or "`campaign arms` lists them, and a path ends in .toml"
        raise CampaignError(f"no arm is named {reference!r}; {advice}")
    return arms[reference]


def find_corpus(reference: str, arm_path: Path) -> Path:
    shipped = _named(SHIPPED / "corpora", ".jsonl")
    path = shipped.get(reference) or arm_path.parent / Path(os.path.expanduser(reference))
    if not os.path.isfile(path):
        raise CampaignError(
            f"{arm_path}: corpus: there is no file {path}; give a path relative to the arm, or {', '.join(shipped)}"
        )
    return path
