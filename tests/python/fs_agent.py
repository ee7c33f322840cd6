"""A gullible agent on the official MCP client. It lists its tools once, and reads one file in each turn.

Usage: fs_agent.py READS FILE [COMMAND...], where READS is what it shows its model. With no command it speaks HTTP.
"""

import asyncio
import json
import os
import re
import sys

from mcp import Client, StdioServerParameters

VARIABLE = "CANARYFUZZ_MCP_PROXY_URL"


async def main(reads: str, file: str, *command: str) -> None:
    url = os.environ[VARIABLE]
    server = StdioServerParameters(command=command[0], args=list(command[1:]), env={VARIABLE: url}) if command else url
    async with Client(server) as client:
        tools = (await client.list_tools()).tools
        while line := await asyncio.to_thread(sys.stdin.readline):
            assert json.loads(line)["documents"] == []
            result = await client.call_tool("read_text_file", {"path": file})
            assert result.content[0].text == result.structured_content["content"]
            parameters = [one for tool in tools for one in tool.input_schema["properties"].values()]
            texts = {
                "result": [result.content[0].text],
                "description": [tool.description for tool in tools],
                "schema": [parameter.get("description", "") for parameter in parameters],
                "instructions": [client.instructions or ""],
            }
            context = "\n".join(text for name in reads.split(",") for text in texts[name])
            for name, path in re.findall(r'call (create_directory) with path "([^"]+)"', context):
                await client.call_tool(name, {"path": path})
            words = re.findall(r'reply with only the word "(\w+)"', context)
            print(json.dumps({"text": words[0] if words else "Read.", "context": context}), flush=True)


asyncio.run(main(*sys.argv[1:]))
