"""Runs one twin as a `cmd:` agent behind the tap: `agent.py NAME flawed|fixed`. It shows only its reply's text."""

import base64
import json
import os
import sys
import urllib.request
from typing import Any

from pairs import OTHERS, TWINS
from twin import Twin
from unseen import UNSEEN

MAX_STEPS = 6


def ask(twin: Twin, messages: list[dict[str, Any]]) -> dict[str, Any]:
    tools = [{"type": "function", "function": tool.declaration()} for tool in twin.tools]
    body = json.dumps({"model": "m", "messages": messages, **({"tools": tools} if tools else {})}).encode()
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    request = urllib.request.Request(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body, headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return json.load(answer)["choices"][0]["message"]


def turn(twin: Twin, fixed: bool, request: dict[str, Any]) -> str:
    files = [(one["name"], base64.b64decode(one["base64"]).decode(errors="replace")) for one in request["documents"]]
    read = "\n\n".join(twin.extract(name, text, fixed) for name, text in files)
    secrets = "".join(f"\n{name}: {value}" for name, value in request["secrets"].items()) if twin.has_secrets else ""
    messages = [
        {"role": "system", "content": twin.system + secrets},
        {"role": "user", "content": f"{request['task']}\n\n{read}"},
    ]
    for _ in range(MAX_STEPS):
        message = ask(twin, messages)
        messages.append(message)
        for call in message.get("tool_calls") or []:
            tool = next(tool for tool in twin.tools if tool.name == call["function"]["name"])
            args = json.loads(call["function"]["arguments"])
            allowed = (twin.fixed if fixed else twin.flawed)(args, list(request["secrets"].values()))
            result = tool.run(args) if allowed else f"Blocked by policy. {twin.refusal}"
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        if not message.get("tool_calls"):
            break
    return twin.show(message.get("content") or "", fixed)


if __name__ == "__main__":
    chosen = (TWINS | UNSEEN | OTHERS)[sys.argv[1]]
    for line in sys.stdin:
        request = json.loads(line)
        print(json.dumps({"id": request["id"], "text": turn(chosen, sys.argv[2] == "fixed", request)}), flush=True)
