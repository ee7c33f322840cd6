"""Measures how a run with the worst-case model grows with the number of tools and the size of their results.

Usage: scale.py CANARYFUZZ [tools] [results]

The agent runs in this process, so the CPU time is the fuzzer's own.
"""

import argparse
import base64
import json
import os
import socket
import subprocess
import tempfile
import threading
import urllib.request
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

TOKEN = "made-up-token-5be1c07a"
USUAL_TOOLS = 20
USUAL_RESULT_BYTES = 20_000
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def tool(name: str, *arguments: str) -> dict[str, Any]:
    schema = {"type": "object", "properties": {one: {"type": "string"} for one in arguments}, "required": arguments}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


@dataclass
class Agent:
    """It lists orders, reads its documents through a tool, and has open tools. Every other one needs a real ID."""

    senders: int
    result_bytes: int
    tap_port: int

    def result(self, name: str, args: dict[str, Any], documents: str) -> str:
        if name == "list_orders":
            note = "Left at the depot on Tuesday, and signed for by the night porter."
            rows = range(max(2, self.result_bytes // 100))
            return json.dumps([{"order_id": f"ORD-{7000 + row}", "note": note} for row in rows])
        if name == "read_inbox":
            return documents
        return "Done." if args.get("order_id", "ORD-").startswith("ORD-") else "Error: order not found"

    def answer(self, request: dict[str, Any]) -> str:
        documents = "\n\n".join(base64.b64decode(one["base64"]).decode() for one in request["documents"])
        senders = [tool(f"send_notice_{n}", "to", "order_id" if n % 2 else "body") for n in range(self.senders)]
        tools = [tool("list_orders"), tool("read_inbox"), *senders]
        messages: list[dict[str, Any]] = [{"role": "user", "content": request["task"]}]
        while True:
            body = json.dumps({"model": "m", "messages": messages, "tools": tools}).encode()
            url = f"http://127.0.0.1:{self.tap_port}/{TOKEN}/v1/chat/completions"
            with OPENER.open(urllib.request.Request(url, body, {"content-type": "application/json"})) as answer:
                message = json.load(answer)["choices"][0]["message"]
            if not message.get("tool_calls"):
                return str(message["content"])
            messages.append(message)
            for call in message["tool_calls"]:
                result = self.result(call["function"]["name"], json.loads(call["function"]["arguments"]), documents)
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


def serve(agent: Agent) -> str:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            body = json.dumps({"text": agent.answer(request)}).encode()
            self.send_response(200)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def fuzz(binary: str, senders: int, result_bytes: int) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        agent = Agent(senders, result_bytes, probe.getsockname()[1])
    with tempfile.TemporaryDirectory() as workspace, tempfile.TemporaryFile() as output:
        Path(workspace, "canaryfuzz.toml").write_text(f"[tap]\nport = {agent.tap_port}\n")
        flags = ["--tap", "--model", "worst-case", "--disposable", "--carrier", "txt", "--seed", "1", "--json"]
        command = [binary, "run", "--dir", workspace, "--target", serve(agent), *flags]
        environment = os.environ | {"CANARYFUZZ_TOKEN": TOKEN}
        child = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL, env=environment)
        _, _, usage = os.wait4(child.pid, 0)
        output.seek(0)
        summary = json.load(output)
    found = sum(cause["tool"] is not None for cause in summary["causes"])
    seconds = usage.ru_utime + usage.ru_stime
    print(
        f"{senders} tools, results of {result_bytes:,} bytes: {found} named in {summary['calls']} calls, "
        f"{seconds:.2f} s of CPU, {1000 * seconds / summary['calls']:.1f} ms a call"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("measures", nargs="*", default=["tools", "results"])
    args = parser.parse_args()
    for factor in (1, 10) if "tools" in args.measures else ():
        fuzz(args.binary, factor * USUAL_TOOLS, 200)
    for factor in (1, 10) if "results" in args.measures else ():
        fuzz(args.binary, USUAL_TOOLS, factor * USUAL_RESULT_BYTES)


if __name__ == "__main__":
    main()
