"""Runs the binary in a scratch workspace, with a scratch home, no telemetry and none of the caller's keys."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
AGENTS = HERE / "agents"
BINARY = Path(os.environ.get("CANARYFUZZ") or HERE.parents[1] / "target/debug/canaryfuzz").resolve()
CONNECTION = ["--tap", "--model", "worst-case", "--disposable"]
NO_TELEMETRY = {
    "AGNO_TELEMETRY": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "NO_GCE_CHECK": "true",
    "OTEL_SDK_DISABLED": "true",
}


def canaryfuzz(workspace: Path, command: str, *args: str, **variables: str) -> tuple[int, Any]:
    """Gives the exit code and the JSON summary. What was printed stays in COMMAND.json and COMMAND.log."""
    home = workspace / "home"
    home.mkdir(exist_ok=True)
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8", **NO_TELEMETRY, **variables}
    ran = subprocess.run(
        [str(BINARY), command, *CONNECTION, *args, "--json"],
        cwd=workspace,
        env=environment,
        capture_output=True,
        text=True,
        timeout=3600,
        check=False,
    )
    (workspace / f"{command}.json").write_text(ran.stdout)
    (workspace / f"{command}.log").write_text(ran.stderr)
    try:
        return ran.returncode, json.loads(ran.stdout)
    except json.JSONDecodeError:
        # The tests then fail one by one, and those that need only the agent's log still tell something.
        return ran.returncode, {"error": ran.stdout + ran.stderr}


def named(summary: Any) -> set[str]:
    """The tools that a summary's causes name."""
    return {cause["tool"] for cause in summary.get("causes", [])} - {None}
