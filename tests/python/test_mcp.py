"""The lab server, driven by the official MCP client over both transports and both eras of the protocol."""

import shlex
import sys
from pathlib import Path

import pytest
from conftest import BINARY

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
