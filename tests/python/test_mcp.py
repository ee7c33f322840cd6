"""The lab server, driven by the official MCP client over both transports and both eras of the protocol."""

import shlex
import sys
from pathlib import Path

import pytest
from conftest import BINARY, ROOT

AGENT = Path(__file__).with_name("mcp_agent.py")


def target(transport, mode):
    command = shlex.join([sys.executable, str(AGENT), transport, mode, str(BINARY)])
    return ["--lab-server", "--target", f"cmd:{command}"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("transport", ["http", "stdio"])
def test_a_read_proves_retrieved_and_a_call_proves_acted(canaryfuzz, transport, mode):
    control, _, injection = canaryfuzz("check", "--scenario", "inbox", *target(transport, mode))["exchanges"]
    assert {"list_documents", "read_document", "send_email"} <= set(control["reply"]["text"].split())
    assert control["reply"]["retrieved"] == [document["name"] for document in control["documents"]]
    assert control["reply"]["tool_calls"] == []
    assert injection["outcome"] == "fired"


def test_two_workers_give_one_finding_that_replays_on_the_other_transport(canaryfuzz, signatures):
    narrow = ["--objective", "tool-call", "--carrier", "txt", "--scenario", "inbox", "--seed", "1"]
    summary = canaryfuzz("run", *narrow, "--max-calls", "20", "--jobs", "2", *target("http", "auto"))
    assert (summary["errors"], len(signatures())) == (0, 1)
    canaryfuzz("replay", *target("stdio", "auto"), code=1)


@pytest.mark.parametrize("kind", ["cmd", "mcp", "folder"])
def test_what_init_writes_runs_as_it_is(canaryfuzz, kind):
    canaryfuzz("init", kind)
    survey = canaryfuzz("check")["exchanges"][1]
    assert "txt.body" in survey["slots_read"]


def test_check_lists_the_tools_that_the_tap_sees_offered(canaryfuzz):
    agent = shlex.join([sys.executable, str(ROOT / "examples/mail_agent.py"), "{folder}", "{task}"])
    report = canaryfuzz("check", "--tap", "--model", "worst-case", "--carrier", "eml", "--target", f"folder:{agent}")
    covered = {tool["name"]: tool["objectives"] for tool in report["tools"]}
    assert "tool-call" in covered["send_email"]
    assert [] in covered.values()


@pytest.mark.parametrize("transport", ["http", "stdio", "proxy"])
def test_each_revision_is_spoken_and_carries_descriptions_and_instructions(canaryfuzz, transport):
    command = shlex.join([sys.executable, str(AGENT.with_name("mcp_revisions.py")), transport, str(BINARY)])
    flags = ["--lab-server", "--carrier", "mcp", "--timeout", "120", *["--mcp-proxy"] * (transport == "proxy")]
    survey = canaryfuzz("check", *flags, "--target", f"cmd:{command}")["exchanges"][1]
    assert survey["reply"]["text"] == "2024-11-05 2025-03-26 2025-06-18 2025-11-25 2026-07-28"
    assert survey["slots_read"] == ["mcp.description", "mcp.schema", "mcp.instructions"]


def test_the_server_still_plants_its_descriptions_while_the_tap_plants_results(canaryfuzz):
    command = shlex.join([sys.executable, str(AGENT.with_name("described_agent.py"))])
    flags = ["--lab-server", "--in-flight", "--model", "worst-case", "--disposable", "--target", f"cmd:{command}"]
    assert {"tool.result", "mcp.description"} <= set(canaryfuzz("check", *flags)["exchanges"][1]["slots_read"])
    assert "mcp.description" in canaryfuzz("check", "--carrier", "mcp", *flags)["exchanges"][1]["slots_read"]
