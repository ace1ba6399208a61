"""Warnings about what is valid in an arm or its corpus, and probably not what its author meant."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from urllib.parse import urlsplit

from campaign.arms.model import Arm
from campaign.arms.placeholders import knows_its_port, placeholders
from campaign.arms.resolve import ResolvedArm
from campaign.arms.secrets import secret_warnings
from campaign.corpora.corpus import Case
from campaign.corpora.languages import LANGUAGE_ADVICE, knows_languages, language_code
from campaign.support.validation import did_you_mean

_USUAL_FIELDS = ("voice", "speaker", "speed", "instructions", "ref_audio", "ref_text", "reference_audio")
_CONTROL = re.compile("[\0-\x08\x0e-\x1f\x7f-\x9f]")
_GARBLED = re.compile(
    "\ufffd|\xe2\u20ac|[\xc3\u0102][\xa1-\xaa\xac-\xba\xbc-\xbf]|[\xc4\xc5\u0139][\u2122\u201a\u2021]"
)
_CASE_KEYS = ("category", "language", "critical_words", "request")


def arm_warnings(arm: Arm) -> Iterator[str]:
    """The warnings that the arm alone gives, without its corpus."""
    known = ["port", "python", "arm_dir", *(f"assets.{n}" for n in arm.assets), *(f"vars.{n}" for n in arm.vars)]
    filled = repr((arm.server, arm.request.body, arm.codec.python, arm.compatibility.probe_body, arm.attestation))
    for name in sorted(set(re.findall(r"(?<!\$)\{([\w.-]+)\}", filled)) - set(known)):
        if guess := did_you_mean(name, known, cutoff=0.75):
            yield f"{{{name}}} is no placeholder, and is passed on as it is; {guess}"
    in_the_body = {name for place, name in placeholders(arm) if place[1] == "body"}
    for name in sorted(name for name in in_the_body if name.startswith("vars.")):
        yield f"request.body uses {{{name}}}, whose value is sent as text and is not part of the arm's hash"
    field = arm.remedy.field.partition(".")[0] if arm.remedy else None
    if field and field not in arm.request.body and (guess := did_you_mean(field, arm.request.body, cutoff=0.8)):
        yield f"remedy.field: the body has no {field!r}; {guess}"
    if not (knows_its_port(arm) or arm.request.engine_class.runs_the_command):
        yield 'server.command has no {port}; if it speaks one text and exits, set request.protocol = "command"'
    if "your_server" in (arm.server.command or ()):
        yield "server.command is still the template's; put your server's command there"
    for key, value in arm.request.body.items():
        if isinstance(value, str) and value.lower() in ("true", "false"):
            yield f"request.body.{key} is sent as the text {value!r}; for a switch, write {value.lower()} unquoted"
    if 0 < (percent := arm.gates.min_free_percent or 0) < 1:
        yield f"gates.min_free_percent is {percent:g}%; for {percent:.0%}, write {percent * 100:g}"
    yield from _measurement_warnings(arm)


def _measurement_warnings(arm: Arm) -> Iterator[str]:
    request, load, probe = arm.request, arm.load, arm.compatibility
    for key in ("max_p95_audible_ttfa_ms", "max_stall_ms"):
        if 0 < (limit := getattr(arm.playout, key) or 0) < 10:
            yield f"playout.{key} is in milliseconds; for {limit:g} s, write {limit * 1000:g}"
    if (arm.playout.max_rtf or 0) >= 10:
        yield "playout.max_rtf is time taken over audio made, so a lower one is faster; above 1 is slower than speech"
    if request.engine_class.sends_codec_tokens and not arm.codec.decoder:
        yield "there is no codec.decoder, so the packets are timed and no audio is made"
    yield from request.engine_class.warnings_about(request.format)
    if probe.streaming_probe and not probe.probe_body:
        yield "compatibility.probe_body is empty, so the probe is an ordinary request"
    for rate in load.arrivals_per_s:
        if rate * load.duration_s < 5:
            yield f"load: {rate:g} arrivals a second for {load.duration_s:g} s is under 5 requests; raise duration_s"
    if "soak_concurrency" in load.beyond_defaults() and not load.soak_s:
        yield "load.soak_concurrency does nothing without soak_s"
    if "duration_s" in load.beyond_defaults() and not (load.concurrency or load.arrivals_per_s):
        yield "load.duration_s does nothing without concurrency or arrivals_per_s; a soak lasts soak_s"
    if 0 < (errors := arm.promotion.max_error_percent or 0) < 1:
        yield f"promotion.max_error_percent is {errors:g}%; for {errors:.0%}, write {errors * 100:g}"


def _text_warnings(cases: Sequence[Case]) -> Iterator[str]:
    """Points out texts that look misread. They are sent as they were typed, and never mended."""
    slips: dict[str, Callable[[Case], object]] = {
        "holds a control character, such as a terminal's colour code": lambda case: _CONTROL.search(case.text),
        "looks garbled by a wrong encoding; check the file, and any corpus_encoding": (
            lambda case: _GARBLED.search(case.text)
        ),
        "holds a line break and a tab; a stray quote may have joined two rows": (
            lambda case: "\n" in case.text and "\t" in case.text
        ),
        "seems to run on into the next column; put a text that holds a comma in double quotes": _runs_on,
    }
    for words, applies in slips.items():
        if ids := [case.id for case in cases if applies(case)]:
            others = f" (and {len(ids) - 1} more)" if ids[1:] else ""
            yield f"corpus: the text of {ids[0]!r}{others} {words}"


def language_warnings(cases: Sequence[Case]) -> Iterator[str]:
    """Names the cases' languages that are not known."""
    labels = dict.fromkeys(case.language for case in cases if case.language)
    unknown = (label for label in labels if knows_languages() and not language_code(label))
    for label in islice(unknown, 10):
        yield f"corpus: {label!r} is not a known language, so its cases' meaning goes unchecked; {LANGUAGE_ADVICE}"


def _runs_on(case: Case) -> bool:
    """Whether a text seems to have been split at a comma, with its end in the next column."""
    label = case.category or case.language or ""
    splits_a_number = case.text[-1].isdigit() and re.match(r"[0-9]{3}\b", label)
    return bool(splits_a_number) or (case.text[-1].isalnum() and label.endswith((".", "!", "?")))


def config_warnings(resolved: ResolvedArm) -> Iterator[str]:
    """Every warning about an arm and its corpus."""
    arm, cases = resolved.arm, resolved.cases
    yield from arm_warnings(arm)
    yield from secret_warnings(arm, resolved.overrides, cases)
    yield from _text_warnings(cases)
    yield from language_warnings(cases)
    for key in sorted({key for case in cases for key in case.model_extra or ()})[:100]:
        if key in _USUAL_FIELDS or key in arm.request.body or key.startswith("request."):
            name = key.removeprefix("request.")
            yield f'corpus: {key} is not sent; to send it, head its column request.{name}, or nest it in "request"'
        elif key not in _CASE_KEYS and (guess := did_you_mean(key, _CASE_KEYS, cutoff=0.8)):
            yield f"corpus: {key} is not used; {guess}"
    own = {name for case in cases for name in case.request or ()}
    for name in sorted(name for name, sent in arm.request.case_fields.items() if sent and name not in own):
        yield f"request.case_fields: no case has {name!r}; {did_you_mean(name, own) or 'remove it'}"
    if arm.remedy and arm.remedy.field in own:
        yield f"remedy.field: some cases set {arm.remedy.field!r} themselves, and a remedy will not reach them"
    is_remote = urlsplit(arm.server.url or "//localhost").hostname not in ("localhost", "127.0.0.1", "::1")
    if resolved.case_files and is_remote and arm.request.send_files_as in ("path", "file-uri"):
        yield 'the cases\' files are sent as paths on this host; for another, set request.send_files_as = "data-uri"'
    if arm.promotion.beyond_defaults() and len(cases) < arm.promotion.min_cases and not resolved.timings_only:
        yield f"promotion.min_cases is {arm.promotion.min_cases} and the corpus has {len(cases)}, so no run can meet it"
    if arm.promotion.control == resolved.name:
        yield "promotion.control names this arm itself, so its runs can be a control and cannot be promoted"
