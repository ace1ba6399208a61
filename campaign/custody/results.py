"""What `verify` returns."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Check:
    """The answer to one of the four questions."""

    status: Literal["pass", "fail", "withheld", "not_checked"]
    detail: str


@dataclass(frozen=True)
class Verification:
    """The four answers: is it signed, by a trusted key, is the evidence whole, and does it support the verdict?"""

    signature: Check
    trust: Check
    evidence: Check
    verdict: Check
    withheld: tuple[str, ...] = ()  # files that could not be checked
    superseded: str | None = None  # says so, if this user has signed a later verdict on the run
    signature_only: bool = False  # the caller asked for no more

    @property
    def ok(self) -> bool:
        """Whether it verifies: the verdict was recomputed, unless the caller asked for the signature alone."""
        is_signed = self.signature.status == self.trust.status == "pass"
        if self.signature_only:
            return is_signed and self.verdict.status != "fail"
        return is_signed and self.evidence.status in ("pass", "withheld") and self.verdict.status == "pass"

    def __bool__(self) -> bool:
        """The same as `ok`, so that `if verify(run):` cannot pass a run that failed."""
        return self.ok
