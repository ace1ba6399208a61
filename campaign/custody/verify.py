"""Four questions, answered apart: is it signed, by whom, is the evidence whole, and does it support the verdict?"""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from campaign.assessment.rules import RULES, RULES_VERSION, assess
from campaign.corpora.corpus import corpus_sha256
from campaign.custody.history import History
from campaign.custody.results import Check, Verification
from campaign.evidence import records
from campaign.evidence.base import FileRecord
from campaign.evidence.bundle import Bundle
from campaign.evidence.keys import own_public_keys
from campaign.evidence.reader import parse_assessment, read_evidence, read_rows
from campaign.evidence.records import CaseRow, previous, step_numbered, steps_among
from campaign.evidence.runs import can_be_signed, open_run
from campaign.evidence.signatures import BadSignature, allowed_signers, fingerprint, signer_of, signers_line
from campaign.support.errors import CampaignError
from campaign.support.validation import first_few, json_object

_MOST_NAMED = 10
_FILE_RECORDS = TypeAdapter(list[FileRecord])


def trusted_keys(signers: Path | None, key: Path | None) -> dict[bytes, str]:
    """The public keys to trust, each with a name: those in the `signers` file, and this user's own."""
    trusted = allowed_signers(signers, datetime.now(UTC)) if signers else {}
    return trusted | dict.fromkeys(own_public_keys(key), "this machine's key")


def verify_run(
    path: Path, *, signers: Path | None, key: Path | None, allow_withheld: bool, signature_only: bool = False
) -> Verification:
    """Verifies a run's folder or zip. One that cannot be opened fails, and raises nothing."""
    trusted = trusted_keys(signers, key)
    if not can_be_signed(path):
        raise CampaignError(f"{path}: verify takes a run folder, its {records.ASSESSMENT}, or a .zip")
    try:
        with open_run(path) as bundle:
            if signature_only:
                return _with_later_verdict(_verify_signature(bundle, trusted), bundle)
            return verify_bundle(bundle, trusted, allow_withheld=allow_withheld)
    except CampaignError as error:
        skipped = Check("not_checked", "there is no assessment to check")
        return Verification(Check("fail", str(error)), skipped, skipped, skipped)


def verify_bundle(bundle: Bundle, trusted: dict[bytes, str], *, allow_withheld: bool) -> Verification:
    """Verifies an open run, and holds it against the later verdicts that this user remembers."""
    return _with_later_verdict(verify_contents(bundle, trusted, allow_withheld=allow_withheld), bundle)


def _verify_signature(bundle: Bundle, trusted: dict[bytes, str]) -> Verification:
    signature, trust = check_signer(bundle, bundle.read(records.ASSESSMENT), trusted)
    skipped = Check("not_checked", "only the signature was checked")
    return Verification(signature, trust, skipped, skipped, signature_only=True)


def _with_later_verdict(result: Verification, bundle: Bundle) -> Verification:
    """Notes that a copy is superseded, and fails it if it claims more than the later verdict left standing."""
    try:
        claimed = parse_assessment(bundle.read(records.ASSESSMENT), records.ASSESSMENT)
    except CampaignError:
        return result
    if (later := History().superseding(bundle, str(claimed.get("run_id")))) is None:
        return result
    if later.overturns(claimed["promotion"].get("status")) and result.verdict.status != "fail":
        result = replace(result, verdict=Check("fail", later.notice))
    return replace(result, superseded=later.notice)


def verify_contents(bundle: Bundle, trusted: dict[bytes, str], *, allow_withheld: bool) -> Verification:
    """Verifies an open run as it was signed, whatever has been said of it since."""
    content = bundle.read(records.ASSESSMENT)
    signature, trust = check_signer(bundle, content, trusted)
    try:
        if newer := _newer_than_us(bundle):
            skipped = Check("not_checked", f"{newer}, which is newer than this release; upgrade campaign")
            return Verification(signature, trust, skipped, skipped)
        claimed = parse_assessment(content, records.ASSESSMENT)
        if claimed.get("rules_version") not in range(1, RULES_VERSION + 1):
            skipped = Check("not_checked", "the assessment names no rules that campaign has had")
            return Verification(signature, trust, skipped, skipped)
        sha256 = {name: bundle.sha256(name) for name in bundle.evidence_names()}
        evidence, missing = _check_evidence(bundle, claimed, sha256, allow_withheld=allow_withheld)
    except CampaignError as error:
        return Verification(
            signature, trust, Check("fail", str(error)), Check("not_checked", "the evidence is unreadable")
        )
    inputs = dict.fromkeys((*records.VERDICT_INPUTS, *filter(records.is_verdict_input, missing)))
    if absent := [name for name in inputs if name not in sha256]:
        verdict = Check("not_checked", f"it cannot be recomputed without {_named(absent)}")
    else:
        verdict = _check_verdict(bundle, claimed, sha256)
    withheld = tuple(missing) if evidence.status == "withheld" else ()
    return Verification(signature, trust, evidence, verdict, withheld)


def _newer_than_us(bundle: Bundle) -> str | None:
    """Names a file that a later release wrote. Ask before reading any for its shape, which that may have changed."""
    known = {records.ASSESSMENT: ("rules_version", RULES_VERSION)}
    documents = (records.ARM, records.RUNTIME, records.ENDING, records.FINGERPRINT)
    known |= dict.fromkeys(documents, ("format_version", records.FORMAT_VERSION))
    for step in steps_among(bundle.names):
        known[f"{step}/{records.TRANSCRIPTS}"] = ("format_version", records.FORMAT_VERSION)
        known[f"{step}/{records.LISTENING}"] = ("format_version", records.LISTENING_VERSION)
    for name, (key, ours) in known.items():
        with suppress(CampaignError, ValueError):
            if isinstance(version := json_object(bundle.read(name)).get(key), int) and version > ours:
                return f"{name} has {key} {version}"
    return None


def check_signer(bundle: Bundle, content: bytes, trusted: dict[bytes, str]) -> tuple[Check, Check]:
    """Checks the signature, and whether its key is trusted."""
    try:
        signer = signer_of(content, bundle.read(records.SIGNATURE))
    except (BadSignature, CampaignError) as error:
        return Check("fail", str(error)), Check("not_checked", "there is no valid signature")
    signature = Check("pass", f"made by {fingerprint(signer)}")
    if signer in trusted:
        return signature, Check("pass", f"the signer is {trusted[signer]}")
    advice = f"if you trust it, put this line in a file and pass it with --signers:\n{signers_line(signer)}"
    return signature, Check("fail", f"unknown signer {fingerprint(signer)}; {advice}")


def _check_evidence(
    bundle: Bundle, claimed: dict[str, Any], sha256: dict[str, str], *, allow_withheld: bool
) -> tuple[Check, list[str]]:
    """Checks the files against the hashes in the assessment. Also returns those that are listed and absent."""
    try:
        listed = _FILE_RECORDS.validate_python(claimed.get("source_records"))
    except ValidationError:
        return Check("fail", "the assessment's source_records cannot be read"), []
    cases_are_sound = any(
        record.file == records.CASES and record.sha256 == sha256.get(record.file) for record in listed
    )
    if cases_are_sound:
        listed += [record for row in read_rows(bundle, records.CASES, CaseRow, {}) for record in row.audio_files]
    names = {record.file for record in listed}
    unlisted = sha256.keys() - names
    # Only cases.jsonl lists the audio, so without a sound one no clip can be called added.
    unbound = set() if cases_are_sound else {name for name in unlisted if name.startswith(f"{records.AUDIO}/")}
    missing = sorted(names - sha256.keys() - set(bundle.irregular))
    lost = [name for name in missing if not records.is_private(name, names)]
    changed = {record.file for record in listed if sha256.get(record.file, record.sha256) != record.sha256}
    faults = {
        "changed": sorted(changed),
        "added": sorted(unlisted - unbound),
        "not a plain file of this run": sorted(bundle.irregular),
        "missing": lost if allow_withheld else missing,
        "not listed in the assessment": [n for n in records.VERDICT_INPUTS if n not in names and n not in sha256],
    }
    if found := [f"{fault}: {_named(files)}" for fault, files in faults.items() if files]:
        if not sha256:
            found.append("--signature-only checks an assessment that came without its evidence")
        elif len(found) == 1 and faults["missing"] and not lost:
            found.append("--allow-withheld checks a public copy")
        return Check("fail", "; ".join(found)), missing
    matching = f"{len(sha256)} files match their hashes"
    if missing:
        return Check("withheld", f"{matching}; could not check {_named(missing)}"), missing
    return Check("pass", matching), missing


def _check_verdict(bundle: Bundle, claimed: dict[str, Any], sha256: dict[str, str]) -> Check:
    """Judges the evidence again, under the rules that signed it, and compares the core of the two assessments."""
    version = claimed["rules_version"]
    rules = RULES[version]
    try:
        evidence = read_evidence(bundle, sha256)
        arm = evidence.arm
        if not arm.has_its_hash():
            return Check("fail", f"the configuration in {records.ARM} does not have the hash that it claims")
        if not corpus_sha256(evidence.corpus) == arm.corpus_sha256 == arm.parsed().corpus_sha256:
            return Check("fail", f"{records.CORPUS} is not the corpus that {records.ARM} froze")
        if not rules.can_judge(evidence):
            return Check("fail", f"the run has later evidence, which rules {version} do not cover")
        if broken := _broken_link(bundle, sha256):
            return Check("fail", broken)
        supported = rules.core_of(assess(evidence, version).document())
    except (CampaignError, ValueError, KeyError, OverflowError) as error:
        return Check("fail", f"the evidence cannot be read: {error}")
    differences = [
        f"{path} is {json.dumps(value)[:80]}, but the evidence gives {json.dumps(supported[path])[:80]}"
        for path, value in rules.core_of(claimed).items()
        if value != supported[path]
    ]
    if differences:
        outcome_first = sorted(differences, key=lambda words: not words.startswith("outcome"))
        return Check("fail", "the evidence does not support it:\n" + "\n".join(outcome_first[:_MOST_NAMED]))
    return Check(
        "pass", f"the evidence gives the same verdict: {supported['outcome']}, {supported['promotion.status']}"
    )


def _broken_link(bundle: Bundle, sha256: dict[str, str]) -> str | None:
    """Says where the chain of steps is broken, if it is.

    Each superseded assessment must still be signed, and vouch for exactly the evidence that came before its step.
    """
    steps = steps_among(bundle.names)
    before = {name for name in sha256 if records.is_verdict_input(name) and not name.startswith(f"{records.STEPS}/")}
    for number, step in enumerate(steps, 1):
        name, signature = previous(step, records.ASSESSMENT), previous(step, records.SIGNATURE)
        files = {each for each in sha256 if each.startswith(f"{step}/") and records.is_verdict_input(each)}
        if step != step_numbered(number):
            return f"{step_numbered(number)} is missing"
        if len(files - {name, signature}) != 1:
            return f"{step} should hold one record beside the pair that it superseded"
        try:
            content = bundle.read(name)
            signer_of(content, bundle.read(signature))
        except BadSignature as error:
            return f"{name}: {error}"
        listed = _FILE_RECORDS.validate_python(parse_assessment(content, name).get("source_records"))
        vouched = {record.file: record.sha256 for record in listed if records.is_verdict_input(record.file)}
        if differing := [each for each in sorted({*before, *vouched}) if vouched.get(each) != sha256.get(each)]:
            return f"{_named(differing)}: not as {name} vouched"
        before |= files
    return None


def _named(files: Iterable[str]) -> str:
    """Names some files, escaped, as a stranger may have chosen the names."""
    return first_few([json.dumps(name)[1:-1] for name in files], _MOST_NAMED)
