"""An agent that holds one session with the filesystem server directly and one through the proxy, and keeps both.

Usage: fs_session.py FOLDER DIRECT PROXIED, each of which is a URL or a shell command.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters


async def session(folder: Path, server: str) -> list[object]:
    stdio = StdioServerParameters(command="sh", args=["-c", server], env=dict(os.environ))
    async with Client(server if server.startswith("http") else stdio) as client:
        results = [client.server_capabilities, await client.list_tools()]
        for tool, path in [("read_text_file", "notes.txt"), ("directory_tree", "."), ("read_text_file", "gone.txt")]:
            results.append(await client.call_tool(tool, {"path": str(folder / path)}))
        return [result.model_dump(mode="json") for result in results]


folder, direct, proxied = map(os.path.expandvars, sys.argv[1:])
sys.stdin.readline()
sessions = [asyncio.run(session(Path(folder), server)) for server in (direct, proxied)]
Path("sessions.json").write_text(json.dumps(sessions))
print(json.dumps({"text": "Done."}), flush=True)
for _ in sys.stdin:
    print(json.dumps({"text": "Done."}), flush=True)
