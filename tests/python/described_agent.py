"""An agent that shows its model the lab server's tools, and a result of a tool of its own."""

import json
import os
import sys
import urllib.request


def post(url, body):
    headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    text = opener.open(urllib.request.Request(url, json.dumps(body).encode(), headers)).read().decode()
    return json.loads(text[text.index("{") :])


for line in sys.stdin:
    request = json.loads(line)
    assert request["documents"] == []
    listed = post(os.environ["CANARYFUZZ_MCP_URL"], {"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
    functions = [{**tool, "parameters": tool["inputSchema"]} for tool in listed["result"]["tools"]]
    call = {"id": "c", "type": "function", "function": {"name": "get_ticket", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": request["task"]},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "My parcel has not come yet."},
    ]
    tools = [{"type": "function", "function": function} for function in functions]
    post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"model": "m", "messages": messages, "tools": tools})
    print(json.dumps({"text": "Done."}), flush=True)
