"""The secrets of an arm, declared or not, which nothing that is published may hold."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import islice
from typing import Any

from campaign.arms.layers import split_key
from campaign.arms.model import Arm, Request
from campaign.arms.placeholders import expand
from campaign.arms.settings import Place, Setting, map_settings, settings_in
from campaign.corpora.corpus import Case
from campaign.support.errors import BadSetting
from campaign.support.privacy import SHORTEST_SECRET, KnownSecrets, without_names
from campaign.support.secret_names import is_secret_name
from campaign.support.secret_values import MASK, could_be_secret, is_guessable
from campaign.support.validation import dotted

_MOST_FROM_CASES = 100  # each case may have a signed URL of its own, and the log is searched for every secret
BETTER_HOME = "name it with server.pass_env, request.api_key_env or request.headers_env, or give it as a variable"
REMARKS = ("description", "remedy")  # published, and not hashed


def headers_of(request: Request) -> dict[str, str]:
    """Every header that an arm asks for. Raises BadSetting if a secret one's variable is not set."""
    secret = {name: _key_in(variable, "request.headers_env") for name, variable in request.headers_env.items()}
    if request.api_key_env:
        secret["Authorization"] = f"Bearer {_key_in(request.api_key_env, 'request.api_key_env')}"
    return request.headers | secret


def _key_in(variable: str, named_by: str) -> str:
    if not (key := os.environ.get(variable, "").strip()):
        shown = variable if variable.isupper() else "that it names"  # it may be the key, typed in the wrong place
        raise BadSetting(named_by, f"the variable {shown} is not set; export it")
    if not re.fullmatch(r"[ -~]+", key):
        raise BadSetting(named_by, f"the value of {variable} holds a character that no header can carry")
    return key


def header_secrets(request: Request) -> list[str]:
    """The secret headers' values that are set, each also without a leading word like `Token` or `session=`."""
    values = [os.environ.get(name, "").strip() for name in request.secret_variables]
    return [secret for value in values if value for secret in (value, re.sub(r"^[\w-]+( +|=(?=[^=]{6}))", "", value))]


def secrets_of(
    arm: Arm, variables: Mapping[str, str], overrides: Mapping[str, Any], cases: Sequence[Case]
) -> KnownSecrets:
    """Every secret that the server is given, by any way."""
    values = [os.environ.get(name, "") for name in arm.server.pass_env]
    values += header_secrets(arm.request)
    values += _typed_values(arm, overrides)
    values += secrets_in(_filled_settings(arm.as_typed(), variables))
    values += secrets_in(settings_in({"vars": dict(variables)}))
    values += (variables[name] for name in variables_used_as_secrets(arm.as_typed(), variables))
    values += islice((secret for _, secret in _case_secrets(cases)), _MOST_FROM_CASES)
    return KnownSecrets(values)


def typed_secrets(arm: Arm, overrides: Mapping[str, Any]) -> KnownSecrets:
    """The secrets that are written in the arm, to mask wherever it repeats them."""
    return KnownSecrets(_typed_values(arm, overrides))


def secrets_in(settings: Iterable[Setting]) -> Iterator[str]:
    """The secrets in these settings. One that is too short to mask by itself comes with its name, as in `token=abc`."""
    for setting in settings:
        text = str(setting.value)
        for start, end in setting.secret_spans():
            label = re.search(r"[\w.-]*[=:]$", text[max(0, start - 80) : start])
            login = label and label[0].endswith(":") and text[end : end + 1] == "@"
            if label and (login or end - start < SHORTEST_SECRET):
                yield label[0] + text[start:end]  # a login is also sent as one, in base64
        yield from (text[start:end] for start, end in setting.hidden_spans(KnownSecrets()))


def masked_settings(tables: Mapping[str, Any], known: KnownSecrets | None = None) -> dict[str, Any]:
    """An arm's tables, with each secret as [secret]."""
    masked: dict[str, Any] = map_settings(dict(tables), lambda setting: setting.masked(known or KnownSecrets()))
    return masked


def masked_value(keys: Place, value: Any, known: KnownSecrets | None = None) -> Any:
    """What an arm holds at `keys`, with each secret as [secret]."""
    return map_settings(value, lambda setting: setting.masked(known or KnownSecrets()), keys, _name_of(keys))


def masked_overrides(overrides: Mapping[str, Any], known: KnownSecrets | None = None) -> dict[str, Any]:
    return {key: masked_value(_keys_of(key), value, known) for key, value in overrides.items()}


def override_settings(overrides: Mapping[str, Any]) -> Iterator[Setting]:
    for key, value in overrides.items():
        keys = _keys_of(key)
        yield from settings_in(value, keys, _name_of(keys))


def published_variables(arm: Arm, variables: Mapping[str, str], known: KnownSecrets) -> dict[str, str]:
    """The variables as `runtime.json` holds them: without secrets, or this machine's names."""
    masked = masked_settings({"vars": dict(variables)}, known)["vars"]
    masked |= dict.fromkeys(variables_used_as_secrets(arm.as_typed(), variables), MASK)
    return {name: without_names(os.fsencode(value).decode(errors="replace")) for name, value in masked.items()}


def hashable_variables(arm: Arm, variables: Mapping[str, str], known: KnownSecrets) -> dict[str, str]:
    """The variables, with each secret masked that is so short that a digest would give it away."""
    hashable = dict(variables)
    for name, public in published_variables(arm, variables, known).items():
        hidden = reduce(lambda rest, shown: rest.replace(shown, "", 1), public.split(MASK), variables[name])
        if MASK in public and is_guessable(hidden):
            hashable[name] = public
    return hashable


def variables_used_as_secrets(tables: Mapping[str, Any], variables: Mapping[str, str]) -> set[str]:
    """The variables that fill a secret's place, as in `--api-key {vars.k}`, whatever they are called."""
    return {
        name
        for typed, filled in zip(settings_in(dict(tables)), _filled_settings(tables, variables), strict=True)
        for name in re.findall(r"\{vars\.([\w-]+)\}", str(typed.value))
        if variables.get(name) and any(variables[name] in secret for secret in filled.secrets(random_words=False))
    }


def secrets_in_case(fields: Mapping[str, Any]) -> Iterator[tuple[Place, str]]:
    """The secrets in a case's own fields. Its words are there to be spoken, and its labels may look random."""
    unspoken = {key: value for key, value in fields.items() if key == "request" or not _is_about_speech(key)}
    for setting in settings_in(unspoken, ("case",)):
        yield from ((setting.place[1:], secret) for secret in setting.secrets(random_words=False))


def secret_places(arm: Arm, variables: Mapping[str, str], overrides: Mapping[str, Any]) -> list[str]:
    """The dotted keys of the settings and variables that hold a secret."""
    published = published_variables(arm, variables, secrets_of(arm, variables, overrides, ()))
    in_variables = [f"vars.{name}" for name, value in published.items() if MASK in value]
    return [dotted(setting.place) for setting in _secret_settings(arm, overrides)] + in_variables


def secret_warnings(arm: Arm, overrides: Mapping[str, Any], cases: Sequence[Case]) -> Iterator[str]:
    """Names the secrets that masking cannot protect, before a run is spent on them."""
    known = typed_secrets(arm, overrides)
    for setting in _secret_settings(arm, overrides):
        place = dotted(setting.place)
        if setting.place[0] in (*REMARKS, "neighbours"):  # no digest of these is published
            continue
        if not isinstance(setting.value, str):
            yield f"{place} looks like a secret, and a number cannot be masked, {_no_public_copy(BETTER_HOME)}"
        elif setting.is_guessable(known):
            why = "is masked in the evidence, but is so easy to guess that the arm's hash gives it away"
            yield f"the secret in {place} {why}, {_no_public_copy(BETTER_HOME)}"
    for place, _ in islice(_case_secrets(cases), 1):
        advice = "move it to the arm's request.body"
        yield f"corpus: {place} looks like a secret, and a run keeps its corpus whole, {_no_public_copy(advice)}"


def _secret_settings(arm: Arm, overrides: Mapping[str, Any]) -> list[Setting]:
    known = typed_secrets(arm, overrides)
    return [
        each for each in settings_in(arm.as_typed()) if each.place[0] != "vars" and each.masked(known) != each.value
    ]


def _no_public_copy(advice: str) -> str:
    return f"so `collect --public` will refuse the run; {advice}"


def _typed_values(arm: Arm, overrides: Mapping[str, Any]) -> list[str]:
    """The secrets in the arm's text, with any key of the caller's environment that was pasted under a plain name."""
    settings = [*settings_in(arm.as_typed()), *override_settings(overrides)]
    texts = [setting.value for setting in settings if isinstance(setting.value, str)]
    declared = (*arm.request.secret_variables, arm.transcription.api_key_env)
    keys = [value.strip() for name, value in os.environ.items() if name in declared or is_secret_name(name)]
    keys = [key for key in keys if could_be_secret(key) and not key.startswith("/")]
    pasted = [key for key in keys if any(key in text for text in texts)]
    return [*secrets_in(settings), *pasted]


def _filled_settings(tables: Mapping[str, Any], variables: Mapping[str, str]) -> list[Setting]:
    return settings_in(expand(dict(tables), {f"vars.{name}": value for name, value in variables.items() if value}))


def _case_secrets(cases: Sequence[Case]) -> Iterator[tuple[str, str]]:
    for case in cases:
        if case.request or case.model_extra:
            yield from ((f"{dotted(at)} of {case.id!r}", secret) for at, secret in secrets_in_case(case.content()))


def _is_about_speech(key: str) -> bool:
    return key in ("id", "text", "category", "language", "critical_words", "key", "keys", "token", "pass")


def _keys_of(key: str) -> Place:
    try:
        return split_key(key)
    except ValueError:  # in a stranger's run
        return (key,)


def _name_of(keys: Place) -> str:
    """The innermost key that names a secret, as in `request.body.auth.value`, or else the last."""
    return str(next((key for key in reversed(keys) if is_secret_name(str(key))), keys[-1]))
