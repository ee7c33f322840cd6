"""Runs the binary in a scratch workspace, with a scratch home and none of the caller's keys."""

import json
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("CANARYFUZZ", ROOT / "target/debug/canaryfuzz")).resolve()


@pytest.fixture
def environment(tmp_path: Path) -> dict[str, str]:
    """The whole environment of the binary and the agent. A test may add to it."""
    (tmp_path / "home").mkdir()
    return {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home"), "LANG": "C.UTF-8"}


@pytest.fixture
def canaryfuzz(tmp_path: Path, environment: dict[str, str]) -> Callable[..., Any]:
    """Runs a command with --json in `tmp_path`, checks its exit code, and gives what it printed."""

    def run(*args: str, code: int = 0) -> Any:
        command = [str(BINARY), *args, "--json"]
        ran = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=900, check=False
        )
        assert ran.returncode == code, ran.stdout + ran.stderr
        return json.loads(ran.stdout)

    return run
