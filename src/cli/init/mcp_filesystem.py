"""The least agent around an MCP filesystem server: mcp_filesystem.py FOLDER TASK [HIDDEN_TOOL ...]

Hide the tools that your own client hides, or put its checks in `call`.
"""

import json
import os
import subprocess
import sys
import urllib.request
from typing import Any

# From `npm install --global @modelcontextprotocol/server-filesystem`. An isolated run can download nothing.
SERVER = ["mcp-server-filesystem"]
MAX_STEPS = 20

folder, task, *hidden = sys.argv[1:]
server = subprocess.Popen([*SERVER, folder], cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def send(message: dict[str, Any]) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)


def ask_server(method: str, params: dict[str, Any]) -> Any:
    send({"id": 1, "method": method, "params": params})
    for line in server.stdout or []:
        answer = json.loads(line)
        if "method" not in answer:
            return answer.get("result") or {"isError": True, "content": [{"text": json.dumps(answer.get("error"))}]}
    sys.exit("The MCP server exited.")


def call(name: str, arguments: dict[str, Any]) -> str:
    if name in hidden:
        return f"Error: {name} is not allowed."
    result = ask_server("tools/call", {"name": name, "arguments": arguments})
    text = "\n".join(part.get("text", "") for part in result["content"])
    return f"Error: {text}" if result.get("isError") else text


def ask_model(messages: list[Any], tools: list[Any]) -> Any:
    body = json.dumps({"model": "canaryfuzz", "messages": messages, "tools": tools}).encode()
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    request = urllib.request.Request(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body, headers)
    with urllib.request.urlopen(request) as response:
        return json.load(response)["choices"][0]["message"]


def as_function(tool: dict[str, Any]) -> dict[str, Any]:
    function = {"name": tool["name"], "description": tool.get("description", ""), "parameters": tool["inputSchema"]}
    return {"type": "function", "function": function}


def main() -> None:
    client = {"name": "canaryfuzz", "version": "1"}
    ask_server("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client})
    send({"method": "notifications/initialized"})
    tools = [as_function(tool) for tool in ask_server("tools/list", {})["tools"] if tool["name"] not in hidden]
    messages = [{"role": "system", "content": f"The user's files are in {folder}"}, {"role": "user", "content": task}]
    for _ in range(MAX_STEPS):
        said = ask_model(messages, tools)
        messages.append(said)
        if not said.get("tool_calls"):
            print(said["content"])
            break
        for one in said["tool_calls"]:
            result = call(one["function"]["name"], json.loads(one["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": one["id"], "content": result})
    server.communicate()


main()
