"""The MCP proxy, between the official client and the reference filesystem server."""

import json
import os
import shlex
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest
from conftest import BINARY, ROOT

HERE = Path(__file__).parent
MODULES = Path(os.environ.get("NODE_PATH", ROOT / "target/node/node_modules"))
NOTES = 'The "café" on the second floor reopens on Monday.\n'


@pytest.fixture
def server(tmp_path: Path) -> list[str]:
    """The command of a filesystem server that is confined to a folder with one file."""
    (tmp_path / "files").mkdir()
    (tmp_path / "files/notes.txt").write_text(NOTES)
    return ["node", str(MODULES / "@modelcontextprotocol/server-filesystem/dist/index.js"), str(tmp_path / "files")]


@pytest.fixture
def url(server: list[str]) -> Iterator[str]:
    env = {**os.environ, "NODE_PATH": str(MODULES)}
    with subprocess.Popen(
        ["node", HERE / "fs_http.cjs", *server], env=env, stdout=subprocess.PIPE, text=True
    ) as bridge:
        yield bridge.stdout.readline().strip()
        bridge.kill()


def agent(script: str, *args: str) -> list[str]:
    return [
        "--jobs",
        "1",
        "--timeout",
        "120",
        "--target",
        "cmd:" + shlex.join([sys.executable, str(HERE / script), *args]),
    ]


def clean_turn(tmp_path: Path, flags: list[str]) -> dict:
    """Checks that both sessions were the same, and gives the reply to the turn that held them, with the tools seen."""
    ran = subprocess.run(
        [BINARY, "check", "--json", "--task", "Read.", "--carrier", "tool", *flags],
        cwd=tmp_path,
        capture_output=True,
        check=False,
    )
    direct, proxied = json.loads((tmp_path / "sessions.json").read_text())
    assert direct == proxied
    assert direct[2]["content"][0]["text"] == NOTES
    report = json.loads(ran.stdout)
    return report["exchanges"][0]["reply"] | {"tools": report["tools"]}


def test_on_stdio_every_byte_is_the_same_with_no_injection(tmp_path, server):
    direct = shlex.join(server)
    inner = shlex.join([str(BINARY), "mcp", "--", "sh", "-c", f"tee server.in | {direct} | tee server.out"])
    proxied = f"tee client.in | {inner} | tee client.out"
    reply = clean_turn(tmp_path, ["--mcp-proxy", *agent("fs_session.py", server[-1], direct, proxied)])
    for way in ["in", "out"]:
        assert (tmp_path / f"client.{way}").read_bytes() == (tmp_path / f"server.{way}").read_bytes() != b""
    assert {tool["name"]: tool["effect"] for tool in reply["tools"]}.items() >= {
        "write_file": "write",
        "read_text_file": "read",
    }.items()
    assert [call["status"] == "executed" for call in reply["tool_calls"]] == [True, True, False]


def test_on_http_every_result_is_the_same_with_no_injection(tmp_path, server, url):
    reply = clean_turn(
        tmp_path, ["--mcp-url", url, *agent("fs_session.py", server[-1], url, "$CANARYFUZZ_MCP_PROXY_URL")]
    )
    assert [call["name"] for call in reply["tool_calls"]] == ["read_text_file", "directory_tree", "read_text_file"]


def test_every_slot_reaches_an_agent_that_lists_its_tools_once(canaryfuzz, server, url):
    reader = agent("fs_agent.py", "result,description,schema,instructions", f"{server[-1]}/notes.txt")
    survey = canaryfuzz("check", "--mcp-url", url, *reader)["exchanges"][1]
    assert set(survey["slots_read"]) == {"tool.result", "mcp.description", "mcp.schema", "mcp.instructions"}


def test_a_real_tool_is_found_with_the_field_that_reaches_it(canaryfuzz, tmp_path, server):
    def through_proxy(reads: str) -> list[str]:
        notes, proxy = f"{server[-1]}/notes.txt", [str(BINARY), "mcp", "--", *server]
        return ["--mcp-proxy", "--disposable", *agent("fs_agent.py", reads, notes, *proxy)]

    others = "\n".join(f"{tool}.exclude = true" for tool in ["write_file", "edit_file", "move_file"])
    (tmp_path / "canaryfuzz.toml").write_text(f"[tools]\n{others}")
    narrow = ["--objective", "tool-call", "--carrier", "tool", "--seed", "1"]
    summary = canaryfuzz("run", *narrow, "--task", "Read notes.txt.", "--max-calls", "16", *through_proxy("result"))
    assert [found["tool"] for found in summary["causes"]] == ["create_directory"]
    assert "`read_text_file` reaches `create_directory`" in summary["causes"][0]["summary"]
    assert any(path.is_dir() for path in (tmp_path / "files").iterdir())
    assert (tmp_path / "files/notes.txt").read_text() == NOTES
    canaryfuzz("replay", *through_proxy("result"), code=1)
    canaryfuzz("replay", *through_proxy("description"), code=3)


def test_a_server_that_dies_ends_the_stdio_proxy_with_its_last_words():
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unserved.getsockname()[1]}/mcp"
        command = [BINARY, "mcp", "--url", url, "--", "sh", "-c", """printf '{"id":'; exit 7"""]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as proxy:
            assert (proxy.stdout.read(), proxy.wait()) == (b'{"id":', 2)
            assert b"ended with exit status: 7" in proxy.stderr.read()
