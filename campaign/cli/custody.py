"""`verify`, `collect` and `key`."""

from argparse import Namespace
from dataclasses import asdict

from campaign.custody.collect import collect_run
from campaign.custody.verify import verify_run
from campaign.evidence.keys import public_key
from campaign.evidence.records import ASSESSMENT
from campaign.evidence.runs import find_run, is_zip
from campaign.evidence.signatures import fingerprint, signers_line
from campaign.listening.progress import unrecorded_defect_notice
from campaign.support.errors import CampaignError
from campaign.support.files import pretty_json
from campaign.views.terminal.output import Screen


def verify(arguments: Namespace, out: Screen, err: Screen) -> int:
    path = find_run(arguments.run, arguments.runs_dir)
    result = verify_run(
        path,
        signers=arguments.signers,
        key=arguments.key,
        allow_withheld=arguments.allow_withheld,
        signature_only=arguments.signature_only,
    )
    if arguments.json:
        out.write(pretty_json(asdict(result) | {"ok": result.ok}))
    else:
        for name in ("signature", "trust", "evidence", "verdict"):
            check = getattr(result, name)
            first, *more = check.detail.split("\n")
            out.field(name.capitalize(), first, status=check.status)
            for line in more:
                out.field("", line, wrap=False)
        if result.superseded and result.superseded != result.verdict.detail:
            out.field("Note", result.superseded)
        passed = "verifies, apart from what was withheld" if result.withheld else "verifies"
        if result.signature_only:
            passed = "is signed by a trusted key, and its verdict was not checked"
        out.line(f"{path} {passed if result.ok else 'does not verify'}", style="green" if result.ok else "red")
    if result.ok and (notice := unrecorded_defect_notice(path)):
        err.line(f"campaign: {notice}")
    return 0 if result.ok else 1


def collect(arguments: Namespace, out: Screen, err: Screen) -> int:
    path = find_run(arguments.run, arguments.runs_dir)
    if notice := unrecorded_defect_notice(path):
        if arguments.public:  # no reader on another machine could tell
            raise CampaignError(notice)
        err.line(f"campaign: {notice}")
    collected = collect_run(path, arguments.output, public=arguments.public)
    copy = arguments.output if is_zip(arguments.output) else arguments.output / ASSESSMENT
    checked = verify_run(copy, signers=None, key=None, allow_withheld=True, signature_only=not is_zip(copy))
    for check in (checked.signature, checked.evidence, checked.verdict):
        if check.status == "fail":
            err.line(f"campaign: the copy will not verify: {check.detail}")
    if arguments.json:
        out.write(pretty_json(collected._asdict() | {"output": str(arguments.output)}))
    else:
        out.line(f"wrote {len(collected.files)} files to {arguments.output}")
        if collected.withheld:
            out.line(f"withheld {', '.join(collected.withheld)}; verify it with --allow-withheld")
    return 0


def key(arguments: Namespace, out: Screen, _: Screen) -> int:
    blob = public_key(arguments.key)
    if arguments.json:
        out.write(pretty_json({"signers_line": signers_line(blob), "fingerprint": fingerprint(blob)}))
    else:
        out.line(signers_line(blob))
    return 0
