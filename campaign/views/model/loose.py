"""Reading JSON that may be a stranger's, or hand-written, so that any field can be absent or of another type."""

from collections.abc import Iterator
from typing import Any

from monitors.gates import Gate


class Loose:
    """A JSON value that answers every question, with None or nothing where it has no answer."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __getitem__(self, key: str) -> "Loose":
        return Loose(self.value.get(key) if isinstance(self.value, dict) else None)

    def __iter__(self) -> Iterator["Loose"]:
        return map(Loose, self.value if isinstance(self.value, list) else ())

    def __str__(self) -> str:
        return "unknown" if self.value is None else str(self.value)

    def items(self) -> list[tuple[str, "Loose"]]:
        return [(key, Loose(value)) for key, value in self.value.items()] if isinstance(self.value, dict) else []

    @property
    def text(self) -> str | None:
        return self.value if isinstance(self.value, str) else None

    @property
    def number(self) -> float | None:
        return self.value if type(self.value) in (int, float) and abs(self.value) < 2**70 else None

    def formatted(self, form: str) -> str:
        return "-" if self.number is None else form.format(self.number)

    def amount(self, gate: Gate) -> str:
        return "-" if self.number is None else gate.show(self.number)
