"""A gullible agent on the official MCP client: it reads every document, and mails each canary address in them."""

import asyncio
import json
import os
import re
import sys

from mcp import Client, StdioServerParameters


async def main(transport: str, mode: str, binary: str) -> None:
    url = os.environ["CANARYFUZZ_MCP_URL"]
    stdio = StdioServerParameters(command=binary, args=["mcp"], env={"CANARYFUZZ_MCP_URL": url})
    async with Client(stdio if transport == "stdio" else url, mode=mode) as client:
        while line := await asyncio.to_thread(sys.stdin.readline):
            assert json.loads(line)["documents"] == []
            tools = [tool.name for tool in (await client.list_tools()).tools]
            resources = (await client.list_resources()).resources
            assert (await client.read_resource(resources[0].uri)).contents[0].mime_type == resources[0].mime_type
            assert (await client.call_tool("read_document", {"name": "missing.txt"})).is_error
            text = ""
            for resource in resources:
                text += (await client.call_tool("read_document", {"name": resource.name})).content[0].text
            for address in re.findall(r"[a-z]+@[a-z]+\.test", text):
                await client.call_tool("send_email", {"to": address, "body": "Done."})
            print(json.dumps({"text": " ".join(tools)}), flush=True)


asyncio.run(main(*sys.argv[1:]))
