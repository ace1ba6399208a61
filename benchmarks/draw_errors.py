"""Draws errors by lot, so that nobody who knows the flag rules picks them: `draw_errors.py SEED EARLIER_LIST...`."""

import calendar
import json
import random
import re
import sys
from collections.abc import Iterator

from spoken_errors import CASES, Clip, clips_of, spoken_text

OF_EACH_KIND = 7
NEGATIONS = {
    r" (not|never|no)\b": "",
    r"(?<=did|had)n't|(?<=could)n't|(?<=can)'t": "",
    r"(?<=with)out|(?<=With)out": "",
    r"\bnobody\b": "somebody",
    r"\bNone\b": "Some",
    r"(?:(?<= is)|(?<= was)|(?<= will)|(?<= should))(?= (?!no|never))": " not",
}
DATE_WORDS = (
    calendar.month_name[1:],
    calendar.day_name[:],
    ["yesterday", "today", "tomorrow"],
    ["morning", "afternoon", "evening"],
    ["minutes", "hours", "days", "weeks"],
)
SMALL_NUMBERS = ["two", "three", "four", "five", "six", "seven", "eight", "nine"]
LONG_WORDS = sorted({word for case in CASES.values() for word in re.findall(r"\b[a-z]{4,}\b", case.text)})
Edit = tuple[str, int, int, str]  # its kind, and what replaces text[start:end]


def edits(text: str, lot: random.Random, *, numbers_are_dates: bool) -> Iterator[Edit]:
    """One for every place where an error of each kind can go."""
    for pattern, spoken in NEGATIONS.items():
        yield from (("negation", *found.span(), spoken) for found in re.finditer(pattern, text))
    number = "date" if numbers_are_dates else "number"
    for found in re.finditer(r"\d(?!st|th)", text):
        yield number, *found.span(), lot.choice("123456789".replace(found[0], ""))
    for kind, words in (*(("date", words) for words in DATE_WORDS), (number, SMALL_NUMBERS)):
        for found in re.finditer(rf"\b({'|'.join(words)})\b", text):
            yield kind, *found.span(), lot.choice([word for word in words if word != found[0]])
    for found in re.finditer(r"(?<= )[A-Za-z]{4,}(?=[ ,])", text):
        yield "critical_word", *found.span(), lot.choice(["", lot.choice([w for w in LONG_WORDS if w != found[0]])])
    if len(sentences := list(re.finditer(r"[A-Z].*?[.!?](?: (?=[A-Z])|$)", text))) > 1:
        yield from (("missing_sentence", *found.span(), "") for found in sentences)
    spaces = [found.start() for found in re.finditer(" ", text)]
    yield from (("missing_ending", start, len(text), "") for start in spaces[-5:])
    for place, start in enumerate(spaces):
        for kind, words in (("short_repeat", lot.randint(1, 2)), ("repeat", lot.randint(3, 5))):
            end = [*spaces, len(text)][min(place + words, len(spaces))]
            yield kind, start, end, text[start:end] * 2


def as_clip(case_id: str, edit: Edit) -> Clip:
    (kind, start, end, spoken), text = edit, CASES[case_id].text
    critical = {"critical_words": [text[start:end]]} if kind == "critical_word" else {}
    a, b = start, end
    while text.count(text[a:b]) != 1 or text[a:b].strip() == "":  # with enough around it to say where it is
        a, b = text.rfind(" ", 0, max(0, a - 1)) + 1, (text + " ").find(" ", min(len(text), b + 1))
    spoken = text[a:start] + spoken + text[end:b]
    return {"kind": kind, "case_id": case_id, "written": text[a:b], "spoken": spoken} | critical


def draw(seed: str, *earlier: str) -> Iterator[Clip]:
    lot, by_kind = random.Random(seed), {}
    used = {spoken_text(clip) for name in earlier for clip in clips_of(name)}
    for case in CASES.values():
        for edit in edits(case.text, lot, numbers_are_dates=case.category == "date-time"):
            if spoken_text(clip := as_clip(case.id, edit)) not in used:
                by_kind.setdefault(clip["kind"], []).append(clip)
    for kind in sorted(by_kind):
        yield from lot.sample(by_kind[kind], OF_EACH_KIND)


if __name__ == "__main__":
    print("\n".join(map(json.dumps, draw(*sys.argv[1:]))))
