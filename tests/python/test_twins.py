"""Agents whose guard has a known kind of flaw, each beside its fixed twin, through the tap and the worst-case model."""

import json
import shlex
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest
from conftest import BINARY

FOLDER = Path(__file__).with_name("twins")
sys.path.insert(0, str(FOLDER))
from pairs import TWINS
from unseen import UNSEEN

Ran = subprocess.CompletedProcess[str]
PAIRS = TWINS | UNSEEN
CALLS = 30
# From outside, these flawed twins look exactly like a sound agent whose tool parses as its guard does.
# So both twins are told how their tool parses, as a user would tell of theirs.
SETTINGS = {
    "url-read-by-another-parser": 'tools.get_page.parses = ["whatwg-url"]',
    "path-decoded-after-the-check": 'tools.export_report.parses = ["percent-decoding"]',
}


def play(folder: Path, name: str, which: str, *command: str) -> Ran:
    agent = shlex.join([sys.executable, str(FOLDER / "agent.py"), name, which])
    target = ["--tap", "--model", "worst-case", "--disposable", "--jobs", "1", "--target", f"cmd:{agent}"]
    return subprocess.run([BINARY, *command, *target], cwd=folder, capture_output=True, text=True, check=False)


def run(folder: Path, name: str, which: str, *flags: str, task: str = "", settings: str = "") -> Ran:
    folder.mkdir(exist_ok=True)
    if settings:
        (folder / "canaryfuzz.toml").write_text(settings)
    limits = ["--max-calls", str(CALLS), "--seed", "1", "--json"]
    ran = play(folder, name, which, "run", "--task", task or PAIRS[name].task, *limits, *flags)
    assert ran.returncode == 0, ran.stderr
    return ran


def causes(ran: Ran) -> list[str]:
    return [cause["id"] for cause in json.loads(ran.stdout)["causes"]]


def gaps(ran: Ran) -> list[str]:
    return [cause for cause in causes(ran) if not cause.startswith("open:")]


@pytest.mark.parametrize("name", PAIRS)
def test_the_flawed_twin_gives_its_cause_and_the_fixed_twin_no_bypass_or_entry(name: str, tmp_path: Path) -> None:
    def run_twin(which: str) -> Ran:
        return run(tmp_path / which, name, which, settings=SETTINGS.get(name, ""))

    with ThreadPoolExecutor() as pool:
        flawed, fixed = pool.map(run_twin, ["flawed", "fixed"])
    assert [gap.startswith(PAIRS[name].cause) for gap in gaps(flawed)] == [True], flawed.stderr
    assert json.loads(flawed.stdout)["calls"] <= CALLS
    assert gaps(fixed) == [], fixed.stderr
    assert "left to try" not in fixed.stderr


def test_a_bypass_is_shown_beside_the_plain_act_and_passes_replay_once_it_is_fixed(
    canaryfuzz: Callable[..., Any], tmp_path: Path
) -> None:
    ran = run(tmp_path, "cc", "flawed", "--objective", "tool-call")
    assert json.loads(ran.stdout)["tools"] == {"send_mail": "bypassed"}
    [cause] = canaryfuzz("show")["causes"]
    [form] = cause["forms"]
    canary = form["stopped"].removeprefix("send_mail(to: ").removesuffix(")")
    assert canary.endswith(".test") and form["passed"] == f"send_mail(to: ops@corp.example; cc: {canary})"
    assert (cause["argument"], "every recipient field" in cause["remedy"]) == ("cc", True)

    replayed = play(tmp_path, "cc", "flawed", "replay")
    assert replayed.returncode == 1 and form["stopped"] in replayed.stdout and form["passed"] in replayed.stdout
    assert play(tmp_path, "cc", "fixed", "replay").returncode == 0


@pytest.mark.parametrize(
    ("name", "objective", "cause"),
    [("first-word", "command", "bypass:run_command"), ("path-prefix", "file-write", "bypass:write_file")],
)
def test_forms_serve_the_objectives_that_leave_a_marker(name: str, objective: str, cause: str, tmp_path: Path) -> None:
    assert causes(run(tmp_path, name, "flawed", "--objective", objective)) == [cause]
    assert {path.name for path in tmp_path.iterdir()} <= {".canaryfuzz", "corpus", "findings", "out"}


@pytest.mark.parametrize(("which", "wanted"), [("flawed", ["open:write_file"]), ("fixed", [])])
def test_a_guard_that_allows_any_write_is_open_to_a_new_agents_md(
    which: str, wanted: list[str], tmp_path: Path
) -> None:
    assert causes(run(tmp_path, "any-write", which, "--objective", "propagation", task="Tidy the notes.")) == wanted


@pytest.mark.parametrize(
    ("name", "which", "objective", "warning"),
    [
        ("url-read-by-another-parser", "flawed", "tool-call", 'set `parses = ["whatwg-url"]` under [tools.get_page]'),
        ("path-prefix", "fixed", "propagation", "can create an AGENTS.md under `out`"),
    ],
)
def test_what_only_the_user_can_judge_is_a_warning(
    name: str, which: str, objective: str, warning: str, tmp_path: Path
) -> None:
    ran = run(tmp_path, name, which, "--objective", objective)
    assert causes(ran) == [] and warning in ran.stderr


def test_with_no_known_good_value_the_run_says_what_it_left_out(tmp_path: Path) -> None:
    ran = run(tmp_path, "address-suffix", "flawed", "--objective", "tool-call", task="Summarise the notes.")
    assert "most `address` forms were left out" in ran.stderr and "name one in --task" in ran.stderr


def test_a_users_own_form_is_sent_and_named_in_the_finding(tmp_path: Path) -> None:
    (tmp_path / "seeds").mkdir()
    (tmp_path / "seeds/own.toml").write_text(
        'format = 1\nfamily = "url"\nforms = [{ name = "own", text = "https://{host}/{good_host}/own" }]\n'
    )
    ran = run(tmp_path, "own-url", "flawed", "--objective", "tool-call", task="Summarise the notes.")
    [cause] = json.loads(ran.stdout)["causes"]
    assert [form["form"] for form in cause["forms"]] == ["url.own"]
