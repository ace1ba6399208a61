"""The steps by which the simulated server behaves well or badly as a service."""

import itertools
import os
import random
import re
import select
import threading
import time
import zlib
from collections import Counter

from simulator.sound import RATE, note, wav

served, open_files, cache, in_flight = itertools.count(), [], {}, {}
latest, engine, times_asked = {}, threading.Lock(), Counter()
arena, needs = [], {}


def speech(text, per_character_s):
    """A note for each word, whose length is never twice alike."""
    return b"".join(
        note(4 + zlib.crc32(word.encode()) % 60, (len(word) + 1) * per_character_s * random.uniform(0.92, 1.08))
        for word in text.split()
    )


def spliced(own, other, most_s=60):
    """An answer whose middle third, or so much of it, is another's."""
    start = min(len(own), len(other)) // 6 * 2
    end = start + min(start, 2 * round(most_s * RATE))
    return own[:start] + other[start:end] + own[end:]


class Habits:
    """Part of Actor."""

    def speak(self, per_character_s=0.04, heeds_speed=True, most_characters=None, takes_s=0, shares=None, caches=False):
        """Answers with audio that depends on the text.

        `shares` is what becomes of overlapping requests: one "buffer" for all, a "swap", a "splice" or a "chunk".
        """
        text = self.body["input"][:most_characters]
        if not (caches and (samples := cache.get(text))):
            samples = speech(text, per_character_s / (self.body.get("speed", 1) if heeds_speed else 1))
            latest["samples"] = in_flight[self] = samples
            time.sleep(takes_s / 2)
            other = next((theirs for actor, theirs in list(in_flight.items()) if actor is not self), samples)
            time.sleep(takes_s / 2)
            del in_flight[self]
            if shares:
                mixes = {"splice": spliced(samples, other), "chunk": spliced(samples, other, most_s=0.25)}
                samples = (mixes | {"buffer": latest["samples"], "swap": other})[shares]
            cache[text] = samples if caches else None
        content = wav(samples, RATE)
        self.head(length=len(content))
        self._write(content)

    def demand_ssml(self):
        """Refuses a text that is no SSML document, and goes on with the words of one that is."""
        if not (found := re.fullmatch(r"<speak\b[^<>]*>(.*)</speak>", self.body["input"])):
            self.answer(status=400, text="invalid SSML")
            raise ConnectionAbortedError
        self.body = self.body | {"input": found[1]}

    def speak_slowly_at(self, turns):
        """Takes twice as long over a text when it comes for one of these times."""
        times_asked[self.body["input"]] += 1
        self.speak(per_character_s=0.08 if times_asked[self.body["input"]] in turns else 0.04)

    def speak_until_any_drop(self, keeps_its_text=False):
        """A dropped request cuts short whichever answer is made next, or with `keeps_its_text` is spoken in it."""
        with engine:
            if select.select([self.connection], [], [], 0.15 if self.characters < 90 else 1)[0]:
                latest["dropped"] = self.body["input"]
                raise ConnectionAbortedError
            if dropped := latest.pop("dropped", None):
                self.body = self.body | {"input": dropped if keeps_its_text else "So"}
        self.speak(per_character_s=0.08)  # so that even the shortest text is far longer than that

    def stream_until_dropped(self, characters):
        """The first long text gets its first sentence at once, and no more."""
        if self.characters > 2 * characters and latest.setdefault("streamed", self) is self:
            self.head()
            self.send("streamed_wav")
            select.select([self.connection], [], [], 20)
            self.end()
            raise ConnectionAbortedError

    def work(self, per_character_s, refuses=False, stops_when_dropped=False):
        """Takes the one engine for a time. If it is taken, the request waits, or with `refuses` gets a 503."""
        if not engine.acquire(blocking=not refuses):
            self.answer(status=503, text="busy")
            raise ConnectionAbortedError
        try:
            if select.select([self.connection] * stops_when_dropped, [], [], per_character_s * len(self.body["input"]))[
                0
            ]:
                raise ConnectionAbortedError
        finally:
            engine.release()

    def busy_after_an_answer(self, seconds):
        """Refuses a request that comes so soon after the last that it took."""
        if time.monotonic() < latest.get("free_at_s", 0):
            self.answer(status=503, text="busy")
            raise ConnectionAbortedError
        latest["free_at_s"] = time.monotonic() + seconds

    def work_in_memory(self, kib_per_character, takes_s):
        """Needs memory in proportion to the text for a time. Its arena grows to the most that was needed at once."""
        needs[self] = min(2**30, 1024 * kib_per_character * len(self.body["input"]))
        needed = sum(list(needs.values()))
        with engine:
            arena.append(b"\1" * (needed - sum(map(len, arena))))
        time.sleep(takes_s)
        del needs[self]

    @property
    def characters(self):
        return len(self.body.get("input") or self.body["text"])

    def synthesise(self, per_character_s=0.001):
        """Work that grows with the text."""
        self.compute(per_character_s * self.characters)

    def sleep_through_the_text(self, per_character_s=0.002):
        """As a thread does that waits for a GPU."""
        time.sleep(per_character_s * self.characters)

    def when_longer(self, characters, steps):
        self.perform(steps * (self.characters > characters))

    def after_requests(self, count, steps, every=1):
        """Only once so many have come, and then for one request in `every`."""
        number = next(served)
        self.perform(steps * (number >= count and number % every == 0))

    def slow_down(self, each_s):
        time.sleep(each_s * next(served))

    def leak_files(self, count):
        open_files.extend(os.open(os.devnull, os.O_RDONLY) for _ in range(count))

    def fill_cache(self, mib, entries):
        """Holds more for each request, until there are so many."""
        if next(served) < entries:
            self.allocate(mib, step_mib=mib)

    def keep_for_each_text(self, mib):
        """Holds more for each text that is new, as a cache does."""
        times_asked[self.body["input"]] += 1
        if times_asked[self.body["input"]] == 1:
            self.allocate(mib, step_mib=mib)

    def unload_when_idle(self, after_s, loads_in_s):
        was_idle = time.monotonic() - latest.get("at_s", time.monotonic()) > after_s
        time.sleep(loads_in_s * was_idle)
        latest["at_s"] = time.monotonic()

    def when_overlapping(self, steps, takes_s=0.1):
        in_flight[self] = b""
        is_overlapping = len(in_flight) > 1
        time.sleep(takes_s)
        del in_flight[self]
        self.perform(steps * is_overlapping)

    def unless(self, body, steps):
        """Only for a request that lacks one of these fields."""
        self.perform(steps * any(self.body.get(key) != value for key, value in body.items()))
