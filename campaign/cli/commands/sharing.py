"""Use a result: `export`, `verify`, `collect` and `key`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from campaign.cli.options import (
    RUNS_DIR,
    JsonOption,
    KeyOption,
    RunArgument,
    RunsDirOption,
    SetOption,
    SignersOption,
    VarOption,
    parse_path,
)
from campaign.cli.output import Output
from campaign.cli.process import importing
from campaign.support.errors import CampaignError


def export(
    run: RunArgument,
    *,
    target: Annotated[Path, Option("--output", parser=parse_path, metavar="FOLDER", help="A new or empty folder.")],
    port: Annotated[
        int | None,
        Option(min=1, max=65535, metavar="N", help="Default: the first free one from 8880, or for Wyoming from 10200."),
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Export what would be refused, and mark the files as not qualified.")
    ] = False,
    arm: Annotated[
        str | None,
        Option("--arm", metavar="ARM", help="The arm that ran, if it has moved. It must have the run's hash."),
    ] = None,
    overrides: SetOption,
    variables: VarOption,
    signers: SignersOption = None,
    key: KeyOption = None,
    runs_dir: RunsDirOption = RUNS_DIR,
    as_json: JsonOption = False,
) -> int:
    """Write the files that put a run's configuration in service.

    It refuses a run that does not verify. Without --force, it also refuses one that is not promotable, is superseded,
    or is no longer what is installed. The run's own --set and --var are remembered. It installs and starts nothing.
    """
    with importing():
        from campaign.arms.overrides import typed_overrides
        from campaign.cli.printing.export import document_of, show_export
        from campaign.evidence.runs import find_run
        from campaign.export.folder import ExportOptions, export_run

    output = Output(as_json)
    options = ExportOptions(
        target, runs_dir, force, port, arm, typed_overrides(overrides), dict(variables), signers, key
    )
    exported = export_run(find_run(run, runs_dir), options)
    if as_json:
        output.json(document_of(exported))
    else:
        show_export(output.out, exported)
    return 0


def verify(
    run: RunArgument,
    *,
    allow_withheld: Annotated[
        bool, Option("--allow-withheld", help="Check a public copy, which lacks the logs and names.")
    ] = False,
    signature_only: Annotated[
        bool, Option("--signature-only", help="Check who signed, and neither the evidence nor the verdict.")
    ] = False,
    signers: SignersOption = None,
    key: KeyOption = None,
    runs_dir: RunsDirOption = RUNS_DIR,
    as_json: JsonOption = False,
) -> int:
    """Check a run's signature, signer, evidence and verdict.

    Exit status: 0 if all four pass, so that the verdict was recomputed from the evidence, or with --signature-only if
    the first two do; else 1.
    """
    with importing():
        from dataclasses import asdict

        from campaign.cli.printing.verification import show_verification
        from campaign.custody.verify import verify_run
        from campaign.evidence.runs import find_run
        from campaign.listening.saved_answers import unrecorded_defect_notice

    output = Output(as_json)
    path = find_run(run, runs_dir)
    result = verify_run(path, signers=signers, key=key, allow_withheld=allow_withheld, signature_only=signature_only)
    if as_json:
        output.json(asdict(result) | {"ok": result.ok})
    else:
        show_verification(output.out, result, path)
    if result.ok and (notice := unrecorded_defect_notice(path)):
        output.warn(notice)
    return 0 if result.ok else 1


def collect(
    run: RunArgument,
    *,
    target: Annotated[
        Path,
        Option(
            "--output",
            parser=parse_path,
            metavar="PATH",
            help="A folder, for the assessment and its signature; or a .zip, for the whole run.",
        ),
    ],
    public: Annotated[
        bool, Option("--public", help="Withhold the logs, listeners' names and notes, and answers that were not audio.")
    ] = False,
    runs_dir: RunsDirOption = RUNS_DIR,
    as_json: JsonOption = False,
) -> int:
    """Copy out the signed assessment, or the whole run."""
    with importing():
        from campaign.custody.collect import collect_run
        from campaign.custody.verify import verify_run
        from campaign.evidence.records import ASSESSMENT
        from campaign.evidence.runs import find_run, is_zip
        from campaign.listening.saved_answers import unrecorded_defect_notice

    output = Output(as_json)
    path = find_run(run, runs_dir)
    if notice := unrecorded_defect_notice(path):
        if public:  # no reader on another machine could tell
            raise CampaignError(notice)
        output.warn(notice)
    collected = collect_run(path, target, public=public)
    copy = target if is_zip(target) else target / ASSESSMENT
    checked = verify_run(copy, signers=None, key=None, allow_withheld=True, signature_only=not is_zip(copy))
    for check in (checked.signature, checked.evidence, checked.verdict):
        if check.status == "fail":
            output.warn(f"the copy will not verify: {check.detail}")
    lines = [f"wrote {len(collected.files)} files to {target}"]
    if collected.withheld:
        lines.append(f"withheld {', '.join(collected.withheld)}; verify it with --allow-withheld")
    output.result(collected._asdict() | {"output": str(target)}, *lines)
    return 0


def key(*, key: KeyOption = None, as_json: JsonOption = False) -> int:
    """Print this machine's allowed-signers line."""
    with importing():
        from campaign.evidence.keys import public_key
        from campaign.evidence.signatures import fingerprint, signers_line

    blob = public_key(key)
    line = signers_line(blob)
    Output(as_json).result({"signers_line": line, "fingerprint": fingerprint(blob)}, line)
    return 0
