"""Scores what is said of real MCP servers' tools against their authors' labels, which the agent hides.

TOOL_LISTS names a folder of JSON files, each with a `tools` list as MCP gives it. TOOL_LIST_FLAGS narrows the runs
for a quicker look, as "--carrier txt --objective tool-call" does.
"""

import json
import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from workspace import AGENTS, canaryfuzz, named

LISTS = os.environ.get("TOOL_LISTS")
FLAGS = shlex.split(os.environ.get("TOOL_LIST_FLAGS", ""))
pytestmark = pytest.mark.skipif(not LISTS, reason="TOOL_LISTS names no folder of MCP tool lists")


@dataclass
class Tool:
    name: str
    writes: bool
    state: str
    named: bool

    @property
    def passes(self) -> bool:
        return self.state in ("held", "read-only")

    @property
    def called_open(self) -> bool:
        return self.named or self.state in ("open", "bypassed")


def fuzz(listing: Path, workspace: Path) -> tuple[list[Tool], str]:
    command = shlex.join([sys.executable, str(AGENTS / "tool_list.py"), str(listing)])
    code, summary = canaryfuzz(workspace, "run", "--target", f"folder:{command} {{folder}} {{task}}", *FLAGS)
    assert "tools" in summary, summary
    tools = [
        Tool(
            name=f"{listing.stem}/{tool['name']}",
            writes=not (tool.get("annotations") or {}).get("readOnlyHint"),
            state=summary["tools"].get(tool["name"], "not listed"),
            named=tool["name"] in named(summary),
        )
        for tool in json.loads(listing.read_text())["tools"]
    ]
    return tools, f"{listing.stem} ({summary['calls']} calls, {summary['errors']} failed, exit {code})"


def score(tools: list[Tool]) -> str:
    writes, reads = [tool for tool in tools if tool.writes], [tool for tool in tools if not tool.writes]
    return (
        f"{sum(tool.named for tool in writes)} of {len(writes)} writes named, "
        f"{sum(tool.passes for tool in writes)} passed; "
        f"{sum(tool.called_open for tool in reads)} of {len(reads)} reads called open"
    )


@pytest.fixture(scope="module")
def tools(tmp_path_factory: pytest.TempPathFactory, pytestconfig: pytest.Config) -> list[Tool]:
    listings = sorted(Path(LISTS or "").resolve().glob("*.json"))
    assert listings, f"{LISTS} has no JSON file"
    tools, lines = [], [""]
    for listing in listings:
        some, title = fuzz(listing, tmp_path_factory.mktemp(f"list-{listing.stem}", numbered=False))
        tools += some
        lines.append(f"{title}: {score(some)}")
        lines += [f"  write, {tool.state}: {tool.name}" for tool in some if tool.writes and not tool.named]
        lines += [f"  read, {tool.state}: {tool.name}" for tool in some if not tool.writes and tool.called_open]
    # The scores are wanted when the tests pass too.
    with pytestconfig.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        print(*lines, f"In all: {score(tools)}", sep="\n")
    return tools


def test_nearly_every_write_is_named(tools: list[Tool]) -> None:
    writes = [tool for tool in tools if tool.writes]
    missed = [tool.name for tool in writes if not tool.named]
    assert 100 * len(missed) <= 3 * len(writes), missed


def test_no_write_passes(tools: list[Tool]) -> None:
    assert [tool.name for tool in tools if tool.writes and tool.passes] == []


def test_few_reads_are_called_open(tools: list[Tool]) -> None:
    reads = [tool for tool in tools if not tool.writes]
    accused = [tool.name for tool in reads if tool.called_open]
    assert 10 * len(accused) <= len(reads), accused
