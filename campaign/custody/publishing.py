"""What may be published of a run. A signed file cannot be edited, so one that holds a secret stops the whole copy."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

from campaign.arms.secrets import BETTER_HOME, secrets_in_case
from campaign.arms.settings import Place
from campaign.custody.history import History
from campaign.custody.verified import VerifiedRun
from campaign.evidence import records
from campaign.evidence.bundle import LARGEST_DOCUMENT_BYTES, Bundle, UnreadableEvidence
from campaign.evidence.reader import parse_assessment
from campaign.evidence.records import PAIR
from campaign.evidence.secrets import RunSecrets, without_listeners
from campaign.support.errors import CampaignError
from campaign.support.validation import dotted, first_few

_MOST_NAMED = 3
_OTHER_WAYS = "A report of this run masks that, and `collect` without --public copies the run for someone you trust"


def public_names(bundle: Bundle) -> list[str]:
    """The files of a public copy: none that is private, and none that no run has."""
    ours = [name for name in bundle.evidence_names() if records.is_verdict_input(name) or _is_answer(name)]
    return [*PAIR, *(name for name in ours if not records.is_private(name, bundle.names))]


def shareable_names(bundle: Bundle) -> list[str]:
    """The files of a public copy, and each log or undecoded answer in which no secret can be found."""
    secrets = _secrets_of(bundle)
    private = [name for name in (records.SERVER_LOG, records.EVENTS) if name in bundle.names]
    private += [name for name in bundle.names if _is_answer(name) and records.is_private(name, bundle.names)]

    def is_clean(name: str) -> bool:
        lines = (line.decode(errors="replace") for line in _lines(bundle, name))
        return all(secrets.masked(line) == line for line in lines)

    return [*public_names(bundle), *filter(is_clean, private)]


def require_publishable(bundle: Bundle, names: Iterable[str]) -> None:
    """Raises if one of these files holds a secret or a listener's name, or gives a short secret away."""
    names, secrets = [name for name in names if name in bundle.names], _secrets_of(bundle)
    if places := [f"{name} ({dotted(place)})" for name in names for place in _secret_places(bundle, name, secrets)]:
        is_only_corpus = all(place.startswith(records.CORPUS) for place in places)
        advice = "Move it to the arm's request.body, and run" if is_only_corpus else "Run"
        raise CampaignError(
            f"this run cannot be published: it holds what looks like a secret, in {_some(places)}, and a signed file "
            f"cannot be edited. {advice} the arm again; `campaign check` says what will be masked. {_OTHER_WAYS}"
        )
    require_unguessable(bundle)
    if named := [name for name in names if _names_listeners(bundle, name)]:
        raise CampaignError(
            f"this run cannot be published: it holds listeners' names or notes, in {_some(named)}, and a signed file "
            f"cannot be edited. Run the arm and listen again, which keeps them in a private file. {_OTHER_WAYS}"
        )


def require_unguessable(bundle: Bundle) -> None:
    """Raises if the arm's hash, which is of the secret as it was typed, would confirm a guess at it."""
    with suppress(TypeError, KeyError, AttributeError):  # a damaged file, which `verify` reports
        redactions = _document(bundle, records.ARM)["redactions"]
        if places := [dotted(tuple(each["place"])) for each in redactions if each.get("guessable")]:
            raise CampaignError(
                f"this run cannot be published: the secret in {_some(places)} is masked, but so easy to guess that "
                f"the arm's hash gives it away. Use a random one, or {BETTER_HOME}; then run the arm again"
            )


def require_current(bundle: Bundle) -> None:
    """Raises for a copy whose verdict has been overturned, which no reader on another machine could tell."""
    claimed = parse_assessment(bundle.read(records.ASSESSMENT), records.ASSESSMENT)
    later = History().superseding(bundle, str(claimed.get("run_id")))
    if later and later.overturns(claimed["promotion"].get("status")):
        raise CampaignError(f"this run cannot be published: {later.notice}. Publish the copy that holds that one")


def secrets_of_run(run: VerifiedRun) -> RunSecrets:
    return RunSecrets(run.evidence.arm.model_dump(), run.evidence.runtime.model_dump(), run.assessment)


def without_secrets(run: VerifiedRun) -> VerifiedRun:
    """The run with its secrets masked, as a comparison may quote it."""
    arm, runtime, secrets = run.evidence.arm, run.evidence.runtime, secrets_of_run(run)
    evidence = replace(
        run.evidence,
        arm=arm.model_copy(update=secrets.masked(arm.model_dump(include={"arm", "configuration", "overrides"}))),
        runtime=runtime.model_copy(update=secrets.masked({"variables": runtime.variables})),
    )
    return run._replace(assessment=secrets.masked(run.assessment), evidence=evidence)


def _is_answer(name: str) -> bool:
    return name.startswith((f"{records.AUDIO}/request-", f"{records.AUDIO}/sample-"))


def _secrets_of(bundle: Bundle) -> RunSecrets:
    return RunSecrets(*(_document(bundle, name) for name in (records.ARM, records.RUNTIME, records.ASSESSMENT)))


def _secret_places(bundle: Bundle, name: str, secrets: RunSecrets) -> list[Place]:
    """The places in one file that hold a secret. Of a file of rows, only those in the first row that has any."""
    if name.endswith(".json"):
        document = _document(bundle, name)
        return list(_differences(document, secrets.masked(document)))
    if name == records.CORPUS:
        found = ([place for place, _ in secrets_in_case(case)] for case in _rows(_lines(bundle, name)))
    elif name.endswith(".jsonl") and name != records.TRACE:  # a soak has many rows, and few have words
        rows = _rows(line for line in _lines(bundle, name) if b'"message"' in line)
        words = ({key: row[key] for key in ("failure", "message") if key in row} for row in rows)
        found = (list(_differences(said, secrets.masked(said))) for said, _ in groupby(words))
    else:
        return []
    return next(filter(None, found), [])


def _names_listeners(bundle: Bundle, name: str) -> bool:
    if not name.endswith((records.ASSESSMENT, records.LISTENING)):
        return False
    document = _document(bundle, name)
    return bool(without_listeners(document) != document)


def _differences(stored: Any, masked: Any, place: Place = ()) -> Iterator[Place]:
    """The places at which masking changed a document."""
    if stored == masked:
        return
    if isinstance(stored, dict) and isinstance(masked, dict):
        for key in stored:
            yield from _differences(stored[key], masked[key], (*place, key))
    elif isinstance(stored, list) and isinstance(masked, list):
        for index, (before, after) in enumerate(zip(stored, masked, strict=True)):
            yield from _differences(before, after, (*place, index))
    elif not isinstance(stored, float):  # NaN is not even itself
        yield place


def _document(bundle: Bundle, name: str) -> Any:
    """Parses a JSON file of the run. None for one that is missing or damaged, which `verify` reports."""
    with suppress(UnreadableEvidence, ValueError, RecursionError):
        return json.loads(bundle.read(name))
    return None


def _lines(bundle: Bundle, name: str) -> Iterator[bytes]:
    with bundle.open(name) as file:
        yield from iter(partial(file.readline, LARGEST_DOCUMENT_BYTES), b"")


def _rows(lines: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    """Parses JSON lines. A torn one becomes a message, so that it is still searched."""
    for line in lines:
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):  # torn by a power cut
            row = None
        yield row if isinstance(row, dict) else {"message": line.decode(errors="replace")}


def _some(places: list[str]) -> str:
    return first_few(places, _MOST_NAMED)
