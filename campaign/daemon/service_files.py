"""Service definitions for leaving the daemon on. Each tells its manager to spare the run when the daemon stops."""

import plistlib
from collections.abc import Mapping, Sequence

from campaign.support.command_lines import systemd_line, systemd_path, systemd_quoted


def systemd_unit(command: Sequence[str], folder: str, env: Mapping[str, str], log: str) -> str:
    settings = "".join(f"Environment={systemd_quoted(f'{name}={value}')}\n" for name, value in env.items())
    return f"""\
# Save as ~/.config/systemd/user/campaign.service, then:
#   systemctl --user enable --now campaign
#   loginctl enable-linger    # so that it stays on after you log out
[Unit]
Description=campaign daemon

[Service]
ExecStart={systemd_line(command)}
WorkingDirectory={systemd_path(folder)}
{settings}# Not the journal, which others may read: the output holds the page's token.
StandardOutput=append:{systemd_path(log)}
Restart=on-failure
# Stop the daemon alone: a run goes on, and the next daemon picks it up.
KillMode=process
# If the kernel kills a server for its memory, that is the run's result, and no reason to stop the daemon.
OOMPolicy=continue

[Install]
WantedBy=default.target
"""


def launchd_plist(command: Sequence[str], folder: str, env: Mapping[str, str], log: str, *, may_be_denied: bool) -> str:
    """An agent that `may_be_denied` its folders is restarted only after a crash, or it would fail for ever."""
    return plistlib.dumps(
        {
            "Label": "campaign.daemon",
            "ProgramArguments": list(command),
            "WorkingDirectory": folder,
            "EnvironmentVariables": dict(env),
            "RunAtLoad": True,
            "KeepAlive": {"Crashed": True} if may_be_denied else {"SuccessfulExit": False},
            "AbandonProcessGroup": True,
            "ProcessType": "Interactive",  # or launchd throttles the server under test
            "StandardOutPath": log,
            "StandardErrorPath": log,
        }
    ).decode()
