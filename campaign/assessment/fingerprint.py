"""`fingerprint_sha256`, the section that says what it covers, and what differs between two fingerprints."""

from collections.abc import Iterator, Mapping

from campaign.assessment.model import FingerprintSummary
from campaign.evidence.fingerprint import Fingerprint, SeenFile, Software
from campaign.evidence.records import Evidence
from campaign.support.files import sha256_of_content


def fingerprint_sha256(evidence: Evidence) -> str | None:
    """The hash of what served. None for a run of a release that took no fingerprint."""
    if evidence.fingerprint is None:
        return None
    return hash_fingerprint(evidence.arm.resolved_tts_configuration_sha256, evidence.fingerprint)


def hash_fingerprint(configuration_sha256: str, fingerprint: Fingerprint) -> str:
    """Hashes a fingerprint, spelled out key by key because users keep these. No path enters, so a folder may move."""
    return sha256_of_content(
        {
            "configuration": configuration_sha256,
            "variables": fingerprint.variables,
            "files": {file.key: file.content for file in fingerprint.files},
            "seen_files": sorted({file.content for file in fingerprint.seen_files}),
            "python": fingerprint.software.python,
            "packages": fingerprint.software.packages,
            "changed_during_run": sorted(file.content or "" for file in fingerprint.changed_during_run),
        }
        | ({"image": fingerprint.image.id} if fingerprint.image else {})
    )


def summarise_fingerprint(evidence: Evidence) -> FingerprintSummary | None:
    """The `fingerprint` section: how much it covers, and what it does not."""
    if (fingerprint := evidence.fingerprint) is None:
        return None
    changed = [file.path for file in fingerprint.changed_during_run]
    not_covered = [f"which content of {path} served, as it changed during the run" for path in changed]
    if fingerprint.serving is None and fingerprint.image:
        not_covered.append("what the container loaded from outside its image, unless the arm points at it")
    elif fingerprint.serving is None:
        not_covered.append("the files and packages that the server loaded, as its processes were not seen")
    return FingerprintSummary(
        files=len({file.path for file in fingerprint.every_file}),
        packages=len(fingerprint.software.packages),
        server_seen=fingerprint.serving is not None,
        image=fingerprint.image,
        changed_during_run=changed,
        not_covered=not_covered + fingerprint.not_covered,
    )


def differences(earlier: Fingerprint, later: Fingerprint) -> list[str]:
    """What differs between two runs of one frozen arm, as short phrases.

    Only what both got to see counts, so a run that stopped at start-up matches a complete run of the same set-up.
    """
    both_seen = earlier.serving is not None and later.serving is not None
    software = (earlier.software, later.software) if both_seen else (earlier.launched, later.launched)
    phrases = [
        *_changed_values("variable ", earlier.variables, later.variables),
        *_named_files(earlier, later),
        *_seen_files(earlier, later),
        *_changed_values("", *map(_versions, software)),
        *_changed_meanwhile(earlier, later),
    ]
    if earlier.image and later.image and earlier.image.id != later.image.id:
        phrases.append(f"the image went from {earlier.image.id[:19]} to {later.image.id[:19]}")
    return list(dict.fromkeys(phrases))


def file_name(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2] or path


def _versions(software: Software) -> dict[str, str]:
    python = {"Python": software.python} if software.python else {}
    return python | {f"package {name}": version for name, version in software.packages.items()}


def _changed_values(kind: str, earlier: Mapping[str, str], later: Mapping[str, str]) -> Iterator[str]:
    for name in sorted(earlier.keys() | later.keys()):
        if name not in earlier:
            yield f"{kind}{name} {later[name]} was added"
        elif name not in later:
            yield f"{kind}{name} {earlier[name]} was removed"
        elif earlier[name] != later[name]:
            yield f"{kind}{name} went from {earlier[name]} to {later[name]}"


def _named_files(earlier: Fingerprint, later: Fingerprint) -> Iterator[str]:
    """What differs among the files that the arm points at."""
    before, after = ({file.key: file for file in side.files} for side in (earlier, later))
    # A run that is not over, or was cut short, cannot tell yet which files its server writes.
    unsure = {key for one, other in ((earlier, later), (later, earlier)) if not other.is_whole for key in one.written}
    for key in sorted((before.keys() | after.keys()) - unsure):
        if key in earlier.written or key in later.written:
            yield f"{file_name((before | after)[key].path)} was written during one run"
        elif key not in before:
            yield f"{file_name(after[key].path)} was added"
        elif key not in after:
            yield f"{file_name(before[key].path)} was removed"
        elif before[key].content != after[key].content:
            old, new = file_name(before[key].path), file_name(after[key].path)
            yield f"{new} changed" if old == new else f"{new} took the place of {old}"


def _seen_files(earlier: Fingerprint, later: Fingerprint) -> Iterator[str]:
    """What differs among the files that the server was seen to hold."""
    gone, new = _only_in(earlier, later), _only_in(later, earlier)
    in_both = {file.path for file in earlier.seen_files} & {file.path for file in later.seen_files}
    for name in sorted(gone.keys() | new.keys()):
        if (name in gone and name in new) or (gone | new)[name].path in in_both:
            yield f"{name} changed"
        elif name in new and _would_have_seen(earlier, new[name]):
            yield f"{name} was added"
        elif name in gone and _would_have_seen(later, gone[name]):
            yield f"{name} was removed"


def _only_in(one: Fingerprint, other: Fingerprint) -> dict[str, SeenFile]:
    """By name, the seen files of `one` whose content `other` lacks."""
    theirs = {file.content for file in other.seen_files}
    return {file_name(file.path): file for file in one.seen_files if file.content not in theirs}


def _would_have_seen(fingerprint: Fingerprint, file: SeenFile) -> bool:
    return file.first_seen in fingerprint.looks


def _changed_meanwhile(earlier: Fingerprint, later: Fingerprint) -> Iterator[str]:
    before, after = ({(file_name(f.path), f.content) for f in side.changed_during_run} for side in (earlier, later))
    for name in sorted({name for name, _ in before ^ after}):
        yield f"{name} changed during a run"
