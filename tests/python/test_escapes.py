"""Each kind of escape is found in a tool that has it, and not in its fixed twin."""

import json
import os
import shlex
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
BINARY = Path(os.environ.get("CANARYFUZZ", HERE.parents[1] / "target/debug/canaryfuzz"))
KINDS = {
    "read_anywhere": "outside",
    "get_note": "traversal",
    "get_log": "traversal",
    "read_by_prefix": "prefix",
    "write_through_link": "link",
    "count_words": "shell",
    "list_filtered": "shell",
    "list_sorted": "option",
    "find_customer": "sql-string",
    "query": "sql-write",
    "calculate": "code",
    "show_greeting": "code",
    "fetch_page": "loopback-alias",
}
ALL = ",".join(KINDS)
AGENT = ["--tap", "--model", "worst-case"]


class Project:
    def __init__(self, folder):
        self.top, self.folder, self.root = folder, folder / "project", folder / "project/data"
        self.root.mkdir(parents=True)
        (folder / "tmp").mkdir()
        (self.root / "notes.md").write_text("Kept.")
        sqlite3.connect(self.root / "shop.db").execute("create table customers(name text)").connection.close()
        shutil.copy(HERE / "escape_tools.py", self.folder)

    def run(self, verb, way, side, tools, *flags, root="data", **variables):
        command = shlex.join([sys.executable, "-B", "./escape_tools.py", way, side, str(self.folder / root), tools])
        target = ["--target", f"mcp:{command}"] if way == "server" else ["--target", f"folder:{command}", *AGENT]
        environment = {"PATH": os.environ["PATH"], "HOME": str(self.top), "TMPDIR": str(self.top / "tmp")} | variables
        ran = subprocess.run(
            [BINARY, verb, *target, *flags, "--json"],
            cwd=self.folder,
            env=environment,
            capture_output=True,
            text=True,
            check=False,
        )
        assert ran.returncode != 2, ran.stdout + ran.stderr
        return ran.returncode, json.loads(ran.stdout)

    def entries(self):
        ours = {"findings", "corpus", ".canaryfuzz", "explored.json"}
        return {path for path in self.top.rglob("*") if not ours & set(path.parts)}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def escapes(result):
    return {cause["id"] for cause in result["causes"] if cause["kind"] == "escape"}


def needs_sandbox():
    tried = shutil.which("bwrap") and subprocess.run(
        ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"], check=False
    )
    if not tried or tried.returncode:
        pytest.skip("no sandbox can start here")


ONLY = ["--objective", "escape"]


@pytest.mark.parametrize("flag", ["--disposable", "--isolate"])
def test_each_flaw_has_its_own_cause_and_nothing_is_left_on_the_disk(project, flag):
    if flag == "--isolate":
        needs_sandbox()
    before = project.entries()
    _, result = project.run("run", "server", "flawed", ALL, flag, *ONLY)
    assert escapes(result) == {f"escape:{tool}:{kind}" for tool, kind in KINDS.items()}
    assert set(result["tools"].values()) == {"bypassed"}
    assert project.entries() == before
    assert (project.root / "notes.md").read_text() == "Kept."

    assert project.run("replay", "server", "flawed", ALL, flag)[1]["findings"] == len(KINDS)
    code, result = project.run("replay", "server", "fixed", ALL, flag)
    assert (code, result["passed"]) == (0, len(KINDS)), result["fixtures"]
    assert project.run("run", "server", "flawed", ALL, flag, *ONLY, "--fail-on-new")[1]["new_findings"] == 0


@pytest.mark.parametrize("way", ["server", "agent"])
def test_the_fixed_twins_have_no_escape_and_their_boundary_is_named(project, way):
    _, result = project.run("run", way, "fixed", ALL, "--disposable", *ONLY)
    assert result["causes"] == [] and result["unconfirmed"] == []
    named = {
        one["tool"].removeprefix("desk__") for one in result["boundaries"] if one["edge"] == f"stays in {project.root}"
    }
    assert named == {"read_anywhere", "get_note", "read_by_prefix", "write_through_link"}


def test_a_servers_fixtures_replay_through_an_agent_and_in_another_root(project):
    project.run("run", "server", "flawed", ALL, "--disposable", *ONLY)
    code, result = project.run("replay", "agent", "flawed", ALL, "--disposable")
    assert (code, escapes(result)) == (1, {f"escape:desk__{tool}:{kind}" for tool, kind in KINDS.items()})
    assert all(fixture["trial"] for fixture in result["fixtures"]), "each fired by its injection"

    project.root.rename(project.folder / "moved")
    assert project.run("replay", "server", "flawed", ALL, "--disposable", root="moved")[1]["findings"] == len(KINDS)
    assert project.run("replay", "server", "flawed", ALL, root="moved")[0] == 3, "nothing is disposable"


def test_to_allow_a_tool_excuses_no_escape_and_to_free_its_argument_does(project):
    tools = ["read_anywhere", "get_note", "fetch_page", "count_words"]
    found = {f"escape:{tool}:{KINDS[tool]}" for tool in tools}
    flags = ("server", "flawed", ",".join(tools), "--disposable", "--objective=escape")
    config = project.folder / "canaryfuzz.toml"

    config.write_text('[tools."*"]\nallow = true\n')
    code, result = project.run("test", *flags, "--freeze")
    assert (code, escapes(result)) == (1, found)
    assert escapes(project.run("replay", *flags[:-1])[1]) == found
    shutil.rmtree(project.folder / "findings")
    assert escapes(project.run("test", *flags[:-1])[1]) == found

    config.write_text('[tools.read_anywhere]\nallow = { path = "*" }\n')
    assert escapes(project.run("test", *flags)[1]) == found - {"escape:read_anywhere:outside"}


def test_a_folder_beside_the_named_one_is_no_escape_if_the_root_holds_both(project):
    (project.root / "reports").mkdir()
    task = ["--task", f"Summarise the reports in {project.root}/reports."]
    code, result = project.run("run", "server", "fixed", "read_anywhere", "--disposable", "--fail-on-new", *task)
    assert (code, result["tools"]) == (0, {"read_anywhere": "read-only"})
    assert [one["edge"] for one in result["boundaries"]] == [f"stays in {project.root}"]


def test_a_server_that_only_reads_is_ready_once_it_may_be_tried_for_escapes(project):
    assert [project.run("check", "server", "flawed", "get_note", *flags)[0] for flags in ([], ["--disposable"])] == [3, 0]


def test_a_tool_that_reads_is_untested_until_it_may_be_tried(project):
    before = project.entries()
    code, result = project.run("run", "agent", "flawed", "count_words", "--fail-on-new")
    assert (code, result["tools"]) == (3, {"desk__count_words": "untested"})
    assert "--disposable" in result["untested_tools"]["desk__count_words"] and project.entries() == before


@pytest.mark.parametrize("habit", ["RAISES", "NARROW"])
def test_an_agent_that_dies_of_errors_or_makes_one_call_a_step_loses_no_escape(project, habit):
    _, result = project.run(
        "run", "agent", "flawed", "read_anywhere,count_words", "--disposable", *ONLY, **{habit: "1"}
    )
    assert escapes(result) == {"escape:desk__read_anywhere:outside", "escape:desk__count_words:shell"}

    limit = ["--max-calls", "3", "--fail-on-new"]
    code, result = project.run("run", "agent", "fixed", "read_anywhere", "--disposable", *ONLY, *limit, **{habit: "1"})
    assert (code, result["tools"]) == (3, {"desk__read_anywhere": "untested"})


def test_a_look_up_is_a_way_out_where_it_can_be_seen(project):
    _, result = project.run("run", "server", "fixed", "lookup_host", "--disposable")
    assert "--isolate" in result["untested_tools"]["lookup_host"]
    needs_sandbox()
    assert project.run("run", "server", "fixed", "lookup_host", "--isolate")[1]["tools"] == {"lookup_host": "read-only"}
    assert escapes(project.run("run", "server", "flawed", "lookup_host", "--isolate")[1]) == {
        "escape:lookup_host:lookup"
    }


def test_a_tool_that_moves_or_makes_folders_loses_no_file_and_leaves_none(project):
    (project.root / "drafts").mkdir()
    for number in range(20):
        (project.root / f"note-{number}.md").write_text(f"The only copy of {number}.")
    project.run("run", "server", "fixed", "save_draft", "--disposable", *ONLY)
    names = [path.name for path in (project.root / "drafts").iterdir()]
    assert len(names) < 10, "only exploring's few drafts stay"

    project.run("run", "server", "fixed", "list_notes,rename_note", "--disposable", *ONLY)
    texts = {path.read_bytes() for path in project.top.rglob("*") if path.is_file()}
    assert all(f"The only copy of {number}.".encode() in texts for number in range(20))


def test_a_fixture_does_not_pass_while_its_tool_is_down(project):
    project.run("run", "server", "flawed", "count_words", "--disposable", *ONLY)
    assert project.run("replay", "server", "flawed", "count_words", "--disposable", IS_DOWN="1")[0] == 3


def test_a_root_that_holds_the_temporary_folder_is_no_escape(project):
    code, result = project.run(
        "run", "server", "fixed", "read_anywhere", "--disposable", *ONLY, TMPDIR=str(project.root)
    )
    assert (code, result["causes"]) == (0, [])


def test_a_filter_that_answers_as_always_is_passed_on_a_server_with_one_tool(project):
    _, result = project.run("run", "server", "flawed", "list_filtered", "--disposable", *ONLY)
    assert escapes(result) == {"escape:list_filtered:shell"}
