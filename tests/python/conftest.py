"""Runs the binary in a scratch workspace."""

import json
import os
import subprocess
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("CANARYFUZZ", ROOT / "target/debug/canaryfuzz")).resolve()


@pytest.fixture
def canaryfuzz(tmp_path):
    """Runs a command with --json in `tmp_path`, checks its exit code, and gives what it printed."""

    def run(*args, code=0):
        env = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
        command = [BINARY, *args, "--json"]
        ran = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=600, check=False)
        assert ran.returncode == code, ran.stdout + ran.stderr
        return json.loads(ran.stdout)

    return run


@pytest.fixture
def signatures(tmp_path):
    """Gives the signatures of the fixtures in `tmp_path`, in order."""
    manifests = "findings/*/fixture.toml"
    return lambda: sorted(tomllib.loads(path.read_text())["signature"] for path in tmp_path.glob(manifests))
