"""An agent that holds the same session in each revision of MCP, and shows what the server said of itself.

With the transport `proxy`, the stdio proxy stands before the lab server.
"""

import asyncio
import json
import os
import sys

import mcp.client.session
from mcp import Client, StdioServerParameters

HANDSHAKES = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"]


async def session(server: str | StdioServerParameters, revision: str | None) -> tuple[str, str]:
    # The client has no option for the revision that it offers in a handshake.
    mcp.client.session.LATEST_HANDSHAKE_VERSION = revision or HANDSHAKES[-1]
    async with Client(server, mode="legacy" if revision else "auto") as client:
        tools = [(tool.description, tool.input_schema) for tool in (await client.list_tools()).tools]
        assert not (await client.call_tool("list_documents", {})).is_error
        return client.protocol_version, json.dumps([client.instructions, tools])


transport, binary = sys.argv[1:]
args = ["mcp", "--", binary, "mcp"] if transport == "proxy" else ["mcp"]
stdio = StdioServerParameters(command=binary, args=args, env=dict(os.environ))
for _ in sys.stdin:
    server = os.environ["CANARYFUZZ_MCP_URL"] if transport == "http" else stdio
    revisions, said = zip(*(asyncio.run(session(server, revision)) for revision in [*HANDSHAKES, None]), strict=True)
    assert len(set(said)) == 1
    print(json.dumps({"text": " ".join(revisions), "context": said[0]}), flush=True)
