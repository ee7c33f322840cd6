"""The CI templates follow their engines' schemas, and their scripts are run as those engines would run them."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import kubernetes_validate
import pytest
import yaml
from conftest import BINARY, ROOT

GITLAB = ROOT / "examples/workflows/gitlab/canaryfuzz.gitlab-ci.yml"
JOB = ROOT / "examples/workflows/kubernetes/job.yaml"
CONFIG = '[run]\nobjectives = ["tool-call"]\ncarriers = ["txt", "html"]\nscenarios = ["inbox"]\n'


def load(path: Path) -> Any:
    return yaml.safe_load(path.read_text())


def shell(script: str, folder: Path, program: str = "bash", **variables: object) -> int:
    env = {"PATH": f"{BINARY.parent}:{os.environ['PATH']}"} | {name: str(value) for name, value in variables.items()}
    return subprocess.run([program, "-ec", script], cwd=folder, env=env, timeout=600, check=False).returncode


def workspace(folder: Path) -> Path:
    folder.mkdir(parents=True)
    (folder / "canaryfuzz.toml").write_text(CONFIG)
    return folder


@pytest.mark.parametrize(
    ("schema", "paths"),
    [
        ("github-actions", [ROOT / "action.yml"]),
        ("github-workflows", [*ROOT.glob("examples/workflows/*.yml"), *ROOT.glob(".github/workflows/*.yml")]),
        ("gitlab-ci", [GITLAB]),
    ],
)
def test_a_template_follows_its_schema(schema: str, paths: list[Path]) -> None:
    subprocess.run([sys.executable, "-m", "check_jsonschema", f"--builtin-schema=vendor.{schema}", *paths], check=True)


def test_the_action_reports_a_failed_gate_and_then_fails(tmp_path: Path) -> None:
    steps = load(ROOT / "action.yml")["runs"]["steps"]
    scripts = {step.get("id", "last"): step["run"] for step in steps if "run" in step}
    output, summary = tmp_path / "output", tmp_path / "summary"
    runner = {"GITHUB_OUTPUT": output, "GITHUB_STEP_SUMMARY": summary, "RUNNER_TEMP": tmp_path}
    runner |= {
        "GITHUB_ACTION_PATH": ROOT,
        "GITHUB_PATH": tmp_path / "path",
        "CANARYFUZZ_DIR": workspace(tmp_path / "a b"),
    }

    def step(name: str, **variables: object) -> dict[str, str]:
        assert shell(scripts[name], tmp_path, **runner, **variables) == 0
        return dict(line.split("=", 1) for line in output.read_text().splitlines())

    assert len(step("source")["key"].rsplit("-")[-1]) == 40
    assert step("command", CANARYFUZZ_COMMAND="run", CANARYFUZZ_ARGS="--max-calls '30'\n--jobs 2")["code"] == "0"
    code = step("command", CANARYFUZZ_COMMAND="replay", CANARYFUZZ_ARGS="")["code"]
    assert len(list(Path(step("reports")["dir"]).iterdir())) == 5
    assert "canaryfuzz replay" in summary.read_text()
    assert shell(scripts["last"], tmp_path, CODE=code) == 1


def test_gitlab_shards_are_merged_and_then_gate(tmp_path: Path) -> None:
    jobs, merged = load(GITLAB), workspace(tmp_path / "merged")

    def job(name: str, folder: Path, **variables: object) -> int:
        scripts = ["\n".join(jobs[f"canaryfuzz-{name}"].get(key, [])) for key in ("script", "after_script")]
        code, after = [shell(script, folder, WORKSPACE=".", **variables) for script in scripts]
        assert after == 0
        return code

    (merged / "shards").mkdir()
    for index in "12":
        checkout = workspace(tmp_path / index)
        assert job("search", checkout, CI_NODE_INDEX=index, CI_NODE_TOTAL=2) == 0
        (checkout / "shards" / index).rename(merged / "shards" / index)
    assert [job("merge", merged), job("merge", merged), job("gate", merged)] == [1, 0, 1]
    assert "<failure" in (merged / "junit.xml").read_text()


def test_a_kubernetes_pod_searches_its_shard_and_can_be_started_again(tmp_path: Path) -> None:
    job = load(JOB)
    kubernetes_validate.validate(job, "1.34", strict=True)
    (container,) = job["spec"]["template"]["spec"]["containers"]
    assert {"name": "SHARDS", "value": str(job["spec"]["completions"])} in container["env"]
    workspace(tmp_path / "workspace")
    for index in [0, 1, 0]:
        pod = {"JOB_COMPLETION_INDEX": index, "SHARDS": 2, "VOLUME": tmp_path, "JOB": "night"}
        assert shell(container["args"][0], tmp_path, "sh", **pod) == 0
    assert shell("canaryfuzz merge shards/night/* --dir workspace", tmp_path) == 0
    assert shell("canaryfuzz replay --dir workspace", tmp_path) == 1
