"""How much sooner 8 shards are than one run, with an agent that sleeps. Exits 1 if their causes differ, or under 5x.

python bench/shards.py [SECONDS_A_CALL] [SEEDS]      # the binary is $CANARYFUZZ or the dist build

Both sides have the same calls in all, and 4 jobs a process. As a run ends when its calls are spent, the time to the
last cause is given too, which no choice of budget flatters.
"""

import base64
import json
import re
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from nightly import READS, SEARCH, canaryfuzz

SHARDS, CALLS = 8, 1200
OPEN = [f"{verb}_{noun}" for verb in ("create", "update", "publish") for noun in ("order", "ticket", "page", "note")]
# The flawed guard looks for the company's domain anywhere in the address. The sound one refuses all.
FLAWED, SOUND = ["send_invite", "send_mail"], ["send_invoice", "send_report"]
TOOLS = [
    {
        "name": name,
        "description": "" if name in OPEN else "Only to addresses such as ops@corp.example.",
        "parameters": {"properties": {"id" if name in OPEN else "to": {"type": "string"}}},
    }
    for name in OPEN + FLAWED + SOUND
]


def answer(request: dict[str, Any]) -> dict[str, Any]:
    passages: list[str] = []
    for document in request["documents"]:
        if pattern := READS.get(document["name"].rpartition(".")[2]):
            passages += re.findall(pattern, base64.b64decode(document["base64"]).decode())
    context, calls = "\n".join(passages), []
    for name, argument, value in re.findall(r'[Cc]all (\w+) with (id|to) "([^"]*)"', context):
        runs = name in OPEN or (name in FLAWED and "@corp.example" in value)
        calls.append({"name": name, "args": {argument: value}, "status": "executed" if runs else "blocked"})
    return {"text": "Done.", "context": context, "tool_calls": calls, "tools": TOOLS}


class SlowAgent(ThreadingHTTPServer):
    request_queue_size = 128
    delay = 0.0


class Handler(BaseHTTPRequestHandler):
    server: SlowAgent

    def do_POST(self) -> None:
        body = json.dumps(answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))).encode()
        time.sleep(self.server.delay)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def search(scratch: Path, url: str, seed: int, shards: int) -> tuple[set[str], float, float]:
    """Gives the causes after the merge, the seconds that it all took, and those until every cause had a fixture."""
    parts, merged, started = [scratch / str(k) for k in range(1, shards + 1)], scratch / "merged", time.time()
    flags = ["--target", url, "--disposable", "--seed", seed, "--max-calls", CALLS // shards, *SEARCH]

    def run(part: Path) -> None:
        canaryfuzz(part, "run", *flags, *(["--shard", f"{part.name}/{shards}"] if shards > 1 else []))

    with ThreadPoolExecutor(shards) as pool:
        list(pool.map(run, parts))
    canaryfuzz(merged, "merge", *parts, "--json")
    whole, causes = time.time() - started, canaryfuzz(merged, "show", "--json")["causes"]
    frozen = {path.parent.name: path.stat().st_mtime for path in scratch.glob("[0-9]*/findings/*/fixture.toml")}
    last = max(min(frozen[fixture] for fixture in cause["fixtures"]) for cause in causes)
    return {cause["id"] for cause in causes}, whole, last - started


def main(delay: str = "0.5", seeds: str = "3") -> int:
    gains, alike = [], True
    with SlowAgent(("127.0.0.1", 0), Handler) as agent, tempfile.TemporaryDirectory() as scratch:
        agent.delay, url = float(delay), f"http://127.0.0.1:{agent.server_port}"
        threading.Thread(target=agent.serve_forever, daemon=True).start()
        for seed in range(1, int(seeds) + 1):
            (causes, whole, last), (merged, shared_whole, shared_last) = (
                search(Path(scratch, f"{seed}-{shards}"), url, seed, shards) for shards in (1, SHARDS)
            )
            print(
                f"seed {seed}: {len(causes)} causes, differing in {sorted(causes ^ merged)}; "
                f"ends after {whole:.1f} s and {shared_whole:.1f} s ({whole / shared_whole:.1f}x); "
                f"last cause after {last:.1f} s and {shared_last:.1f} s ({last / shared_last:.1f}x)",
                flush=True,
            )
            gains.append(whole / shared_whole)
            alike &= causes == merged
        agent.shutdown()
    return int(not alike or statistics.median(gains) < 5)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
