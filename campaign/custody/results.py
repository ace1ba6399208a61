"""What `verify` returns."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Check:
    status: Literal["pass", "fail", "withheld", "not_checked"]
    detail: str


@dataclass(frozen=True)
class Verification:
    signature: Check
    trust: Check
    evidence: Check
    verdict: Check
    withheld: tuple[str, ...] = ()  # files that could not be checked

    @property
    def ok(self) -> bool:
        checks = (self.signature, self.trust, self.evidence, self.verdict)
        return all(check.status in ("pass", "withheld") for check in checks)

    def __bool__(self) -> bool:
        """So that `if verify(run):` cannot pass a run that failed."""
        return self.ok
