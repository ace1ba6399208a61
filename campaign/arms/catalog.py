"""Where arms and corpora live: the user's ./configs/arms, then the shipped ones."""

import os
from pathlib import Path

from campaign.support.errors import CampaignError
from campaign.support.validation import did_you_mean

_PACKAGE = Path(__file__).resolve().parent.parent
SHIPPED = _PACKAGE / "_configs" if (_PACKAGE / "_configs").is_dir() else _PACKAGE.parent / "configs"
LOCAL = Path("configs/arms")


def _named(folder: Path, suffix: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted(folder.glob(f"*{suffix}")) if not path.name.startswith(".")}


def known_arms() -> dict[str, Path]:
    return _named(SHIPPED / "arms", ".toml") | _named(LOCAL, ".toml")


def is_shipped(path: Path) -> bool:
    return path.resolve().parent == SHIPPED / "arms"


def _is_path(reference: str) -> bool:
    return reference.lower().endswith(".toml") or "/" in reference


def find_arm(reference: str) -> Path:
    """The file of an arm, given its name or its path."""
    if _is_path(reference):
        return Path(os.path.expanduser(reference))
    arms = known_arms()
    if reference not in arms:
        nearby = [*arms, *(path.name for path in Path().glob("*.toml"))]
        advice = did_you_mean(reference, nearby) or "`campaign arms` lists them, and a path ends in .toml"
        raise CampaignError(f"no arm is named {reference!r}; {advice}")
    return arms[reference]


def find_base(reference: str, extender: Path) -> Path:
    """The file that `extender` extends. A name is looked for beside it first, and may be its own name."""
    if _is_path(reference):
        if not os.path.isfile(path := extender.parent / os.path.expanduser(reference)):
            raise CampaignError(f"there is no file {path}; give a path relative to this file, or an arm's name")
        return path
    places = [folder / f"{reference}.toml" for folder in (extender.parent, LOCAL, SHIPPED / "arms")]
    found = [path for path in places if os.path.isfile(path)]
    others = [path for path in found if not os.path.samefile(path, extender)]
    if not found:
        advice = did_you_mean(reference, [*known_arms(), *_named(extender.parent, ".toml")])
        raise CampaignError(f"no arm is named {reference!r}; {advice or '`campaign arms` lists them'}")
    return (others or found)[0]


def shipped_corpora() -> dict[str, Path]:
    return _named(SHIPPED / "corpora", ".jsonl")


def find_corpus(reference: str, folder: Path) -> Path:
    """The file of a corpus, given a shipped one's name or a path from `folder`."""
    shipped = shipped_corpora()
    path = shipped.get(reference) or folder / Path(os.path.expanduser(reference))
    if not os.path.isfile(path):
        raise CampaignError(f"there is no file {path}; give a path relative to the arm, or {', '.join(shipped)}")
    return path
