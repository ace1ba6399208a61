"""`check`."""

import json
import shlex
from argparse import Namespace

from campaign.arms.doubts import doubts
from campaign.arms.overrides import typed_overrides
from campaign.arms.resolve import resolve_arm
from campaign.support.errors import CampaignError
from campaign.support.files import pretty_json
from campaign.views.terminal import Screen
from monitors.gates import GATES


def check(arguments: Namespace, out: Screen, err: Screen) -> int:
    resolved = resolve_arm(arguments.arm, dict(arguments.var), typed_overrides(arguments.set))
    resolved = resolved.prepared(trust_declared_hashes=True)
    try:
        resolved.api_key()
    except CampaignError as error:  # often set only where the arm really runs
        err.line(f"campaign: before you run it: {error}")
    for doubt in doubts(resolved.arm):
        err.line(f"campaign: {resolved.path}: {doubt}")
    frozen, server, request = resolved.frozen(), resolved.arm.server, resolved.arm.request
    if arguments.json:
        out.write(pretty_json(frozen.model_dump(mode="json")))
        return 0
    out.field("Arm", f"{frozen.arm} is valid")
    out.field("File", resolved.path, wrap=False)
    out.field("Server", server.url or shlex.join(resolved.filled(server.command, server.port, "server", "command")))
    out.field("Request", f"POST {request.route} {json.dumps(request.body | {request.text_key: '...'})}")
    for name, files in frozen.configuration["assets"].items():
        out.field(
            "Asset",
            f"{name}: {len(files)} file(s) of {resolved.arm.assets[name].repo or resolved.arm.assets[name].path}",
        )
    out.field("Corpus", f"{resolved.arm.corpus}: {frozen.cases} cases")
    out.field("", frozen.corpus_sha256)
    for number, (name, limit) in enumerate(frozen.configuration["gates"].items()):
        exact = "" if limit is None or GATES[name].is_floor else f" ({limit} bytes)"
        out.field("" if number else "Gates", f"{name}: {'off' if limit is None else GATES[name].show(limit)}{exact}")
    out.field("SHA-256", frozen.resolved_tts_configuration_sha256)
    return 0
