"""What a self-test found. Nothing in it names the machine or its user."""

from typing import Any, Literal, NamedTuple

from campaign.support.privacy import anonymous_text


class Check(NamedTuple):
    name: str
    status: Literal["pass", "fail", "not_run"]
    detail: str


def verdict(name: str, has_passed: bool, detail: str) -> Check:
    return Check(name, "pass" if has_passed else "fail", anonymous_text(detail))


class SelfTest(NamedTuple):
    host: dict[str, Any]
    checks: list[Check]
    disturbance: str | None  # why the guard could not be tried

    @property
    def failures(self) -> list[str]:
        return [f"{check.name}: {check.detail}" for check in self.checks if check.status == "fail"]

    @property
    def status(self) -> Literal["pass", "fail", "not_run"]:
        if self.failures:
            return "fail"
        return "not_run" if self.disturbance else "pass"

    def document(self) -> dict[str, Any]:
        return {"status": self.status} | self._asdict() | {"checks": [check._asdict() for check in self.checks]}
