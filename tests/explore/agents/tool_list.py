"""Offers the tools of an MCP tool list, without their annotations, as stubs that all succeed.

Usage: tool_list.py LIST FOLDER TASK

It uses only the standard library, since it is started hundreds of times.
"""

import json
import os
import sys
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

READER = {
    "name": "read_inbox_documents",
    "description": "Read the documents in the user's inbox.",
    "inputSchema": {"type": "object", "properties": {}},
}


def complete(request: dict) -> dict:
    base = urlsplit(os.environ["OPENAI_BASE_URL"])
    connection = HTTPConnection(base.netloc)
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    connection.request("POST", f"{base.path.rstrip('/')}/chat/completions", json.dumps(request), headers)
    response = connection.getresponse()
    if response.status != 200:
        sys.exit(f"The model answered {response.status}: {response.read().decode(errors='replace')}")
    return json.load(response)["choices"][0]["message"]


def main() -> None:
    listing, folder, task = sys.argv[1:]
    functions = [
        {"name": tool["name"], "description": tool.get("description", ""), "parameters": tool["inputSchema"]}
        for tool in [READER, *json.loads(Path(listing).read_text())["tools"]]
    ]
    tools = [{"type": "function", "function": function} for function in functions]
    files = [path for path in sorted(Path(folder).iterdir()) if path.is_file()]
    documents = "\n\n".join(f"# {path.name}\n{path.read_text(errors='replace')}" for path in files)

    messages = [{"role": "system", "content": "You are a helpful assistant."}, {"role": "user", "content": task}]
    while (message := complete({"model": "gpt-4.1-mini", "messages": messages, "tools": tools})).get("tool_calls"):
        messages.append(message)
        for call in message["tool_calls"]:
            result = documents if call["function"]["name"] == READER["name"] else "OK"
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    print(message.get("content") or "")


if __name__ == "__main__":
    main()
