"""An export's README.md: what it is, how to install it, and how to ask it for speech."""

import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from campaign.arms.resolve import ResolvedArm
from campaign.arms.secrets import masked_overrides, published_variables
from campaign.export.managers import LOG, SETUP, SPEAK, launchd_label
from campaign.export.memory import MemoryLimit
from campaign.export.service import SECRETS, ServicePlan, example_request
from campaign.studies.setting_text import as_toml
from campaign.support.command_lines import as_shown, shell_line
from campaign.support.protected_folders import why_launchd_is_denied
from campaign.support.secret_values import MASK
from campaign.views.text import printable
from monitors.sizes import round_size

REQUEST, REQUIREMENTS, CHECKSUMS, DROP_IN = "request.json", "requirements.txt", "SHA256SUMS", "memory.conf"
_EXAMPLE_TEXT = "The service is up."


@dataclass(frozen=True)
class Note:
    resolved: ResolvedArm
    plan: ServicePlan
    memory: MemoryLimit
    assessment: dict[str, Any]
    objections: list[str]  # that --force overrode
    cautions: list[str]  # about the run
    is_launchd: bool
    files: Collection[str]

    @property
    def limit(self) -> str:
        size = round_size(self.memory.limit_bytes) if self.memory.limit_bytes else "no limit"
        return f"{size}: {self.memory.why}"

    def warnings(self) -> Iterator[str]:
        """What the files do not see to."""
        plan, launch = self.plan, self.plan.launch
        yield from self.cautions
        if not launch.command:
            yield "the server was running already, so its command is not known: go on starting it as you do"
        if self.memory.limit_bytes and (why := self._why_unlimited()):
            yield f"nothing here enforces the memory limit: {why}"
        if plan.is_container and not plan.pinned_image:
            yield "the image goes by its name, which can move; the assessment's fingerprint.image has its id"
        if self.is_launchd and launch.command and launch.stop_command:
            yield f"launchd runs no stop command, so after stopping the agent run: {shell_line(launch.stop_command)}"
        paths = [
            as_shown(word) for word in (str(plan.folder), launch.cwd, *(launch.command or ())) if word.startswith("/")
        ]
        if self.is_launchd and plan.url and launch.command and (why := why_launchd_is_denied(paths)):
            yield why
        temporary = tuple(f"{folder}/" for folder in (tempfile.gettempdir(), "/tmp", "/private/tmp"))
        if path := next((path for path in paths if path.startswith(temporary)), None):
            yield f"{path} is in a temporary folder, which a reboot may empty"

    def _why_unlimited(self) -> str | None:
        if self.plan.is_container:
            return None
        if self.is_launchd:
            return "launchd cannot, so leave the server that much"
        if not self.plan.url:
            return f"give it to the unit that calls {SPEAK}, as MemoryMax"
        if not self.plan.launch.command:
            return f"if systemd runs the server, copy {DROP_IN} into its unit's .d folder"
        is_outside = self.assessment["server"]["listener"] == "outside"
        return "the command starts the server outside the unit, so set it there" if is_outside else None

    def install(self) -> Iterator[str]:
        """The commands that put it in service."""
        plan = self.plan
        yield shell_line(["cd", str(plan.folder)])
        if CHECKSUMS in self.files:
            yield f"{'shasum -a 256' if self.is_launchd else 'sha256sum'} -c {CHECKSUMS}"
        if plan.secrets:
            yield f"install -m 600 {SECRETS}.example {SECRETS} && ${{EDITOR:-vi}} {SECRETS}"
        if not (plan.url and plan.launch.command):
            yield from [f"sh {SETUP}  # after each start"] if plan.setup else []
        elif self.is_launchd:
            yield f"mkdir -p ~/Library/LaunchAgents && cp -i {launchd_label(plan)}.plist ~/Library/LaunchAgents/"
            yield f"launchctl bootstrap gui/$(id -u) ~/Library/LaunchAgents/{launchd_label(plan)}.plist  # see {LOG}"
        else:
            yield f"mkdir -p ~/.config/systemd/user && cp -i {plan.name}.service ~/.config/systemd/user/"
            yield f"systemctl --user enable {plan.name}.service && systemctl --user restart {plan.name}.service"
            yield "loginctl enable-linger  # so that it stays on after you log out"

    def markdown(self) -> str:
        return (
            "\n\n".join([*self._opening(), *self._installing(), *self._asking(), *self._keeping(), *self._limits()])
            + "\n"
        )

    def _opening(self) -> Iterator[str]:
        promotion, run_id = self.assessment["promotion"], printable(self.assessment["run_id"])
        yield f"# {self.plan.name}"
        if self.objections:
            yield "**NOT QUALIFIED. These files were exported with `--force`, although:**"
            yield _listed(self.objections)
        yield f"This is the configuration of the run {run_id}, whose signed assessment says `{promotion['status']}`."

    def _installing(self) -> Iterator[str]:
        yield "## Install"
        yield "The paths are this machine's, so export it again on another."
        yield _script(list(self.install()))
        longest = max(self.resolved.arm.service.text_characters or 0, *(len(case.text) for case in self.resolved.cases))
        remarks = [
            f"Memory, {self.limit}",
            f"The run's longest text had {longest:,} characters. Longer texts, or more listeners, may need more",
        ]
        if not self.is_launchd and not self._why_unlimited() and self.memory.limit_bytes:
            remarks.append("At the limit it is killed and started again. A user's unit is held to it only on cgroup v2")
        if self.plan.setup:
            remarks.append(f"{SETUP} sends the arm's setup requests after each start, with curl 7.71 or later")
        yield _listed([*remarks, *self.warnings()])

    def _asking(self) -> Iterator[str]:
        plan, request = self.plan, self.resolved.arm.request
        yield "## Ask for speech"
        yield f"Only these fields were tried, so clients must send them. {REQUEST} has the same for programs."
        if not plan.url:
            suffix = "pcm" if request.sample_rate else plan.request.body.get("response_format", "wav")
            yield _script([shell_line([f"./{SPEAK}", _EXAMPLE_TEXT, f"speech.{suffix}"])])
        elif command := example_request(plan, request.engine_class, _EXAMPLE_TEXT):
            yield _script([f"{shell_line(command)} -o speech"])
        else:
            yield _block("text", [plan.url, *request.engine_class.describe(plan.request)])
        if MASK in repr((plan.request, plan.headers)):
            yield f"{MASK} stands for a secret that the arm holds."
        if request.sample_rate:
            yield f"Raw audio is 16-bit, at {request.sample_rate} Hz."

    def _keeping(self) -> Iterator[str]:
        yield "## Is it still what qualified?"
        yield _script([shell_line(self.check_command())])
        if REQUIREMENTS in self.files:
            yield f"After an upgrade, `pip install --no-deps -r {REQUIREMENTS}` in the server's environment goes back."

    def _limits(self) -> Iterator[str]:
        promotion = self.assessment["promotion"]
        if remarks := [*promotion["caveats"], *(f"not judged: {each}" for each in promotion.get("not_judged") or ())]:
            yield "## What the verdict leaves open"
            yield _listed(remarks)

    def check_command(self) -> list[str]:
        resolved = self.resolved
        command = ["campaign", "check", str(resolved.path.absolute()), "--against", str(self.plan.folder)]
        for key, value in masked_overrides(resolved.overrides, resolved.known_secrets).items():
            command += ["--unset", key] if value is None else ["--set", f"{key}={as_toml(value)}"]
        for name, value in published_variables(resolved.arm, resolved.variables, resolved.known_secrets).items():
            if resolved.variables[name] != resolved.arm.vars[name]:
                command += ["--var", f"{name}={value if MASK in value else resolved.variables[name]}"]
        return command


def _listed(items: list[str]) -> str:
    return "\n".join(f"- {printable(item)}" for item in items)


def _script(lines: list[str]) -> str:
    return _block("sh", lines)


def _block(language: str, lines: list[str]) -> str:
    return "\n".join([f"```{language}", *lines, "```"])
