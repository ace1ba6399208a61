"""The files that start a service: a systemd unit, a launchd agent, and shell scripts. Pure."""

import plistlib
import re
from collections.abc import Iterator
from contextlib import suppress
from xml.parsers.expat import ExpatError

from campaign.export.service import SECRETS, ServicePlan
from campaign.support.command_lines import shell_line, systemd_line, systemd_path, systemd_quoted, variable
from campaign.support.errors import CampaignError
from campaign.support.secret_values import MASK
from campaign.views.text import printable
from monitors.command_runner import PLACEHOLDER

SETUP, SPEAK, LOG = "setup.sh", "speak", "server.log"


def comments(lines: list[str]) -> str:
    """Lines for the top of a file. A backslash at the end of one would continue it, for systemd and pip."""
    return "".join(f"# {printable(line)}".rstrip("\\") + "\n" for line in lines)


def systemd_unit(plan: ServicePlan, limit_bytes: int | None, open_files: int | None) -> str:
    settings = "\n".join([*_commands(plan), *_surroundings(plan), *_restarts(plan)])
    limits = memory_settings(None if plan.is_container else limit_bytes)
    limits += f"LimitNOFILE={open_files}\n" if open_files else ""
    return f"""\
[Unit]
Description=Text to speech: {plan.name}

[Service]
{settings}
{limits}
[Install]
WantedBy=default.target
"""


def memory_settings(limit_bytes: int | None) -> str:
    """Without the limit on swap, a server at its limit would go on growing there."""
    return f"MemoryMax={limit_bytes}\nMemorySwapMax=0\nOOMPolicy=kill\n" if limit_bytes else ""


def _commands(plan: ServicePlan) -> Iterator[str]:
    launch = plan.launch
    if plan.secrets:  # systemd would pass a blank on, and many servers take an empty key for none
        yield f"ExecStartPre={systemd_line(['/bin/sh', '-c', _require_secrets(plan)])}"
    if plan.is_container and launch.stop_command:  # a power cut leaves the container behind, with its name
        yield f"ExecStartPre=-{systemd_line(launch.stop_command)}"
    yield f"ExecStart={systemd_line(launch.command or ())}"
    if plan.setup:
        yield f"ExecStartPost={systemd_line(['/bin/sh', str(plan.folder / SETUP)])}"
        yield f"TimeoutStartSec={plan.setup_limit_s:.0f}"
    if launch.stop_command:
        yield f"ExecStop={systemd_line(launch.stop_command)}"


def _surroundings(plan: ServicePlan) -> Iterator[str]:
    yield f"WorkingDirectory={systemd_path(plan.launch.cwd)}"
    yield from (f"Environment={systemd_quoted(f'{name}={value}')}" for name, value in plan.launch.env.items())
    if plan.secrets:  # the path is taken for a pattern
        pattern = re.sub(r"[*?[\\]", r"\\\g<0>", str(plan.folder / SECRETS))
        yield f"EnvironmentFile={systemd_path(pattern)}"


def _restarts(plan: ServicePlan) -> Iterator[str]:
    yield from ("RemainAfterExit=yes", "Restart=on-failure") if plan.may_detach else ("Restart=always",)
    yield "RestartSec=5"
    if plan.is_container:
        yield "SuccessExitStatus=137"  # the stop command kills it


def launchd_label(plan: ServicePlan) -> str:
    return f"campaign.tts.{plan.name}"


def launchd_agent(plan: ServicePlan, open_files: int | None, remark: str) -> str:
    """`remark` becomes a comment. launchd has no file of secrets and no second command, so a shell sees to those."""
    launch = plan.launch
    before = [_read_secrets(plan)] if plan.secrets else []
    if plan.is_container and launch.stop_command:
        before.append(shell_line(launch.stop_command))
    if plan.setup:
        before.append(f"{shell_line(['/bin/sh', str(plan.folder / SETUP)])} &")
    script = "\n".join([*before, f"exec {shell_line(launch.command or ())}"])
    agent = {
        "Label": launchd_label(plan),
        "ProgramArguments": ["/bin/sh", "-c", script] if before else launch.command,
        "WorkingDirectory": launch.cwd,
        "EnvironmentVariables": launch.env,
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False} if plan.may_detach else True,
        "AbandonProcessGroup": plan.may_detach,
        "ProcessType": "Interactive",  # or launchd throttles it
        "StandardOutPath": str(plan.folder / LOG),
        "StandardErrorPath": str(plan.folder / LOG),
    } | ({"SoftResourceLimits": {"NumberOfFiles": open_files}} if open_files else {})
    with suppress(ValueError, ExpatError):
        comment = f"<!-- {re.sub('-+', '-', printable(remark))} -->"
        text = plistlib.dumps(agent).decode().replace("<plist ", f"{comment}\n<plist ", 1)
        if plistlib.loads(text.encode()) == agent:  # a carriage return would come out as a line feed
            return text
    raise CampaignError("a launchd agent cannot hold the control character in this arm's command or environment")


def _read_secrets(plan: ServicePlan) -> str:
    return f"set -a; . {shell_line([str(plan.folder / SECRETS)])} || exit; set +a; {_require_secrets(plan)}"


def _require_secrets(plan: ServicePlan) -> str:
    """A line that ends a shell, and names the secret, while one is blank."""
    return shell_line([":", *(variable(name) for name in plan.secrets if re.fullmatch(r"[A-Za-z_]\w*", name))])


def setup_script(plan: ServicePlan) -> str:
    return "".join(f"{shell_line(command)} || exit\n" for command in plan.setup)


def speak_script(plan: ServicePlan) -> str:
    """For a command that speaks one text: `speak TEXT FILE`."""
    launch = plan.launch
    values = plan.fields | {"text": variable("text"), "output": variable("output")}
    used = {name for word in launch.command or () for name in PLACEHOLDER.findall(word)}
    words = [PLACEHOLDER.sub(lambda found: values[found[1]], word) for word in launch.command or ()]
    settings = [f"{name}={value}" for name, value in launch.env.items()]
    command = shell_line(words) + ("" if "output" in used else ' >"$output"')
    lines = [
        """[ $# = 2 ] || { echo "usage: $0 TEXT FILE" >&2; exit 2; }""",
        "case $2 in /*) output=$2 ;; *) output=$PWD/$2 ;; esac",
        'case $1 in [-+@]*) text=" $1" ;; *) text=$1 ;; esac  # or it would be taken for an option',
        *([_read_secrets(plan)] if plan.secrets else []),
        f"{shell_line(['cd', launch.cwd])} || exit",
        shell_line(["export", *settings]),
        f"exec {command} </dev/null" if "text" in used else f"""printf '%s\\n' "$text" | {command}""",
    ]
    return "".join(f"{line}\n" for line in lines)


def secrets_example(plan: ServicePlan) -> str:
    heading = [f"Copy this to {SECRETS}, for your eyes alone, and put each value between its quotes."]
    heading.append(f"A SECRET_ variable takes what stands for {MASK}; any other takes its whole value.")
    return comments(heading) + "".join(f"\n{comments([place])}{name}=''\n" for name, place in plan.secrets.items())
