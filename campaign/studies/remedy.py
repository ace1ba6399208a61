"""From a stopped run to a new arm file: the arm that ran, proved by its hash, with one value changed."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit

from campaign.arms.arm_file import read_toml
from campaign.arms.catalog import is_shipped, known_arms
from campaign.arms.layers import Keys, join_key, split_key
from campaign.arms.resolve import ResolvedArm, resolve_arm
from campaign.assessment.remedy import look_up, values_after, why_no_field_can_help
from campaign.custody.verified import VerifiedRun
from campaign.evidence.runs import require_outside_runs
from campaign.studies.setting_text import as_toml, name_with
from campaign.supervisor.arm_origins import ArmOrigin, find_source, origin_of
from campaign.support.errors import CampaignError
from campaign.support.files import from_here, write_whole

ADD_A_REMEDY = 'add one, like [remedy] field = "max_tokens", values = [1024, 512, 256]'


class NoRemedy(CampaignError):
    """The run was stopped, and there is nothing left to propose."""


class RemedyStep(NamedTuple):
    """A change of one setting to another value of [remedy]."""

    keys: Keys
    before: Any
    after: Any

    def applied_to(self, overrides: dict[str, Any], parent_run: str) -> dict[str, Any]:
        """The overrides that give the changed arm."""
        ours = {join_key(self.keys): self.after, "parent_run": parent_run}
        return {key: value for key, value in overrides.items() if key not in ours} | ours


class RemedyProposal(NamedTuple):
    """An arm that was written, and has not been run."""

    parent_run: str
    source: Path
    change: RemedyStep
    output: Path
    sha256: str

    def document(self) -> dict[str, Any]:
        return {
            "status": "proposal_only_not_run_or_proven",
            "parent_run": self.parent_run,
            "key": join_key(self.change.keys),
            "before": self.change.before,
            "after": self.change.after,
            "resolved_tts_configuration_sha256": self.sha256,
            "source": str(self.source),
            "output": str(self.output),
        }


def propose_remedy(
    run: VerifiedRun, *, arm: str | None, overrides: dict[str, Any], output: Path | None, runs_dir: Path
) -> RemedyProposal:
    """Write the stopped run's arm with the next value of its [remedy]. Raises NoRemedy if none could help."""
    require_a_stop(run.assessment)
    source = find_source(run.evidence.arm, arm, overrides, runs_dir)
    changes = changes_for(source)
    if not changes:
        raise NoRemedy(f"{source.path}: [remedy] has no value left to try; add one to its values")
    parent_run, change = run.assessment["run_id"], changes[0]
    output = output or from_here(default_output(source, change))
    return RemedyProposal(parent_run, source.path, change, output, write_arm(source, change, parent_run, output))


def require_a_stop(assessment: dict[str, Any]) -> None:
    """Raise unless the run ended in a resource stop that a request field might mend."""
    if (outcome := assessment["outcome"]) != "incomplete-resource":
        raise CampaignError(f"{assessment['run_id']} is {outcome}, and a remedy follows only a resource stop")
    if reason := why_no_remedy(assessment):
        raise NoRemedy(reason)


def why_no_remedy(assessment: dict[str, Any]) -> str | None:
    """For a resource stop that no request field can mend, the reason."""
    breach = assessment["resource_gate"]["breach"]
    return why_no_field_can_help(breach.get("caused_by"), breach["phase"])


def changes_for(resolved: ResolvedArm) -> list[RemedyStep]:
    """A step to each value of [remedy] that is still to be tried, in order."""
    if (remedy := resolved.arm.remedy) is None:
        raise CampaignError(f"{resolved.path} has no [remedy]; {ADD_A_REMEDY}, which leaves the hash as it is")
    current = look_up(resolved.arm.request.body, remedy.field)
    later = values_after(current, remedy.values)
    distinct = [value for number, value in enumerate(later) if value not in later[:number]]
    return [RemedyStep(_keys_of(resolved.arm.request.body, remedy.field), current, value) for value in distinct]


def _keys_of(body: dict[str, Any], field: str) -> Keys:
    """Where [remedy]'s field stands in the arm. As in the proposal, a key that holds dots comes before a table."""
    keys, table, rest = ["request", "body"], body, field
    while rest not in table and "." in rest:
        step, _, rest = rest.partition(".")
        keys.append(step)
        inner = table.get(step)
        table = inner if isinstance(inner, dict) else {}
    return (*keys, rest)


def default_output(resolved: ResolvedArm, change: RemedyStep) -> Path:
    folder = Path() if is_shipped(resolved.path) else resolved.path.parent
    return folder / f"{name_with(resolved.path.stem, change.keys[-1], change.after)}.toml"


def require_new_arm_file(output: Path) -> None:
    if output.suffix.lower() != ".toml":
        raise CampaignError(f"{output}: the name of an arm file ends in .toml")
    if os.path.lexists(output):
        raise CampaignError(f"{output} exists, and is never written over; remove it, or name another with --output")
    require_outside_runs(output)


def write_arm(resolved: ResolvedArm, change: RemedyStep, parent_run: str, output: Path) -> str:
    """Write the changed arm, and return its hash. It is read back first, and must differ only by the change."""
    source = origin_of(resolved)
    wanted = resolve_arm(str(source.path), {}, change.applied_to(source.overrides, parent_run))
    sha256 = _hash(wanted, like=resolved)
    is_copy = not source.overrides and output.absolute().parent.resolve() == source.path.parent.resolve()
    try:
        text = _edited_copy(source, change, parent_run) if is_copy else _extension(source, change, parent_run, output)
        content = text.encode()
        if output.is_file() and output.read_bytes() == content:
            return sha256
        require_new_arm_file(output)
        output.parent.mkdir(parents=True, exist_ok=True)
        draft = output.with_name(f".{os.getpid()}{output.name}")
        write_whole(draft, content)
        try:
            if _hash(resolve_arm(str(draft.absolute()), {}), like=resolved) != sha256:
                raise CampaignError(
                    f"{output} would not be the arm that ran; put it beside {source.path}, or run that with "
                    f"--set {join_key(change.keys)}={as_toml(change.after)}"
                )
            draft.replace(output)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise CampaignError(f"{output}: {error.strerror}; name another place with --output") from None
    return sha256


def _hash(resolved: ResolvedArm, *, like: ResolvedArm) -> str:
    """An arm's hash, with the assets of `like` unless a path leads elsewhere, so that no model is read again."""

    def places(arm: ResolvedArm) -> dict[str, object]:
        return {
            name: (arm.folder_of("assets", name, "path") / asset.path).resolve() if asset.path else asset
            for name, asset in arm.arm.assets.items()
        }

    if places(resolved) == places(like):
        return replace(resolved, assets=like.assets).frozen().resolved_tts_configuration_sha256
    return resolved.with_assets(trust_declared_hashes=True).frozen().resolved_tts_configuration_sha256


def _edited_copy(source: ArmOrigin, change: RemedyStep, parent_run: str) -> str:
    """The source with the change, to stand beside it. Comments, layout and line ends are kept."""
    document, heading = tomlkit.parse(read_toml(source.path).text), ""
    _put(document, change.keys, change.after)
    if "parent_run" in document:
        document["parent_run"] = parent_run
    else:
        heading = tomlkit.dumps({"parent_run": parent_run})
    line_end = "\r\n" if b"\r\n" in source.path.read_bytes() else "\n"
    return (heading + tomlkit.dumps(document)).replace("\n", line_end)


def _extension(source: ArmOrigin, change: RemedyStep, parent_run: str, output: Path) -> str:
    """An arm that extends the source with its overrides and the change."""
    base = os.path.relpath(source.path.parent.resolve() / source.path.name, output.absolute().parent.resolve())
    is_named = is_shipped(source.path) and known_arms().get(source.path.stem) == source.path
    fields: dict[str, Any] = {"extend": source.path.stem if is_named else base}
    for key, value in change.applied_to(source.overrides, parent_run).items():
        if value is None:
            fields.setdefault("unset", []).append(key)
            continue
        *above, last = split_key(key)
        table = fields
        for step in above:
            table = table.setdefault(step, {})
        table[last] = value
    return tomlkit.dumps(fields)


def _put(table: Any, keys: Keys, value: Any) -> None:
    """Set a value in a TOML document, making any tables that are missing inline."""
    first, *rest = keys
    if rest and isinstance(table.get(first), dict):
        _put(table[first], tuple(rest), value)
        return
    for step in reversed(rest):
        value = {step: value}
    table[first] = tomlkit.value(as_toml(value))
