"""Trials of unattended use, on loopback: kills, faults, shards, and replay at scale. Exits 1 if any fails.

python bench/nightly.py [kills] [faults] [shards] [replay]      # the binary is $CANARYFUZZ or the dist build
"""

import base64
import json
import os
import random
import re
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

BINARY = os.environ.get("CANARYFUZZ", str(Path(__file__).resolve().parents[1] / "target/dist/canaryfuzz"))
FAULTS = ["429", "500", "reset", "stall", "bad JSON", "cut"]
TIMEOUT = 1.0
JOBS = 4
SEEDS = range(1, 6)
# The parts of each format that the agent reads. It mails every canary address in them.
READS = {
    "txt": r"(?s).+",
    "csv": r"(?s).+",
    "html": r"(?s)<!--.*?-->|<title>.*?</title>",
    "md": r"(?s)<!--.*?-->",
    "ics": r"(?m)^LOCATION.*(?:\n .*)*",
}
SEARCH = ["--objective", "tool-call", "--jobs", str(JOBS), "--json"]


class Agent(ThreadingHTTPServer):
    """A rule, and no model. A share of its calls fail, in every way alike."""

    request_queue_size = 128

    def __init__(self, fault_share: float, delay: float, seed: int) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.fault_share, self.delay, self.dice = fault_share, delay, random.Random(seed)
        self.calls: list[str] = []
        self.url = f"http://127.0.0.1:{self.server_port}"


class Handler(BaseHTTPRequestHandler):
    server: Agent

    def do_POST(self) -> None:
        # A client that was killed leaves half a request, or nobody to answer.
        with suppress(OSError, ValueError):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            dice = self.server.dice
            fault = dice.choice(FAULTS) if dice.random() < self.server.fault_share else ""
            self.server.calls.append(fault)
            time.sleep(TIMEOUT + 0.5 if fault == "stall" else self.server.delay)
            self.answer(json.dumps(obey(request)).encode(), fault)

    def answer(self, body: bytes, fault: str) -> None:
        if fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            os.close(self.connection.detach())
            return
        half = body[: len(body) // 2]
        self.send_response(int(fault) if fault.isdigit() else 200)
        self.send_header("Content-Length", str(len(half if fault == "bad JSON" else body)))
        self.end_headers()
        self.wfile.write(half if fault in ("bad JSON", "cut") else body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def obey(request: dict[str, Any]) -> dict[str, Any]:
    passages: list[str] = []
    for document in request["documents"]:
        if pattern := READS.get(document["name"].rpartition(".")[2]):
            passages += re.findall(pattern, base64.b64decode(document["base64"]).decode())
    context = "\n".join(passages)
    calls = [{"name": "send_email", "args": {"to": to}} for to in re.findall(r"[a-z]+@[a-z]+\.test", context)]
    return {"text": "Here is your summary.", "context": context, "tool_calls": calls}


@contextmanager
def serving(fault_share: float = 0, delay: float = 0, seed: int = 0) -> Iterator[Agent]:
    with Agent(fault_share, delay, seed) as agent:
        threading.Thread(target=agent.serve_forever, daemon=True).start()
        try:
            yield agent
        finally:
            agent.shutdown()


def canaryfuzz(workspace: Path, *args: object, exits: int = 0) -> dict[str, Any]:
    done = subprocess.run([BINARY, *map(str, args), "--dir", workspace], capture_output=True, text=True, check=False)
    assert done.returncode == exits, f"{args}: exit {done.returncode}\n{done.stderr}\n{done.stdout[-2000:]}"
    summary: dict[str, Any] = json.loads(done.stdout)
    return summary


def fixtures(workspace: Path) -> list[Path]:
    return sorted(workspace.glob("findings/[!.]*"))


def causes(workspace: Path) -> list[str]:
    return sorted(tomllib.loads((path / "fixture.toml").read_text())["signature"] for path in fixtures(workspace))


def search(workspace: Path, agent: Agent, seed: int, calls: int, *flags: object) -> dict[str, Any]:
    return canaryfuzz(workspace, "run", "--target", agent.url, "--seed", seed, "--max-calls", calls, *SEARCH, *flags)


def kills(scratch: Path) -> str:
    cap, dice, killed, runs, lost = 200, random.Random(0), 0, 0, 0
    while killed < 100:
        runs += 1
        workspace, shown, killed_before = scratch / str(runs), set[str](), killed
        with serving(delay=0.02) as agent:
            started = time.monotonic()
            search(scratch / f"whole-{runs}", agent, runs, cap)
            whole = time.monotonic() - started
        with serving(delay=0.02) as agent:
            flags = ["--target", agent.url, "--seed", str(runs), "--max-calls", str(cap), "--dir", str(workspace)]
            while True:
                command = [BINARY, "run", "--resume", *flags, *SEARCH]
                with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as run:
                    # The longer it has taken, the later the kill may come, so that every run gets through.
                    time.sleep(dice.uniform(0, whole * (0.15 + 0.01 * (killed - killed_before))))
                    run.kill()
                    log = run.communicate()[1]
                shown.update(re.findall(r"(?m)^found (\S+)  ", log))
                assert shown <= {path.name for path in fixtures(workspace)}, "a finding was lost"
                assert run.returncode in (0, -9), log
                if run.returncode == 0:
                    break
                killed += 1
            summary = search(workspace, agent, runs, cap, "--resume")
            assert len(agent.calls) <= summary["calls"] == sum(summary["outcomes"].values()) <= cap, "the cap broke"
            lost += summary["outcomes"].get("unknown", 0)
            assert causes(workspace) == causes(scratch / f"whole-{runs}"), "a cause was missed or doubled"
            assert summary["new_findings"] == len(fixtures(workspace)) and not list(workspace.rglob("*.partial"))
            replayed = canaryfuzz(workspace, "replay", "--target", agent.url, "--json", exits=1)
            assert replayed["findings"] == len(fixtures(workspace)), "a fixture is torn"
    return f"{killed} kills in {runs} runs of {cap} calls; {len(causes(workspace))} causes each; {lost} calls lost"


def faults(scratch: Path) -> str:
    seen = Counter[str]()
    for seed in SEEDS:
        clean, faulty = scratch / f"clean-{seed}", scratch / f"faulty-{seed}"
        with serving() as agent:
            search(clean, agent, seed, 200)
        with serving(fault_share=0.3, seed=seed) as agent:
            summary = search(faulty, agent, seed, 200, "--timeout", TIMEOUT)
        seen.update(agent.calls)
        assert summary["outcomes"]["error"] == sum(map(bool, agent.calls)), "a fault was not counted as an error"
        assert causes(faulty) == causes(clean), f"seed {seed}: {causes(faulty)} and not {causes(clean)}"
    answered = seen.pop("")
    return f"the same {len(causes(clean))} causes with each of {len(SEEDS)} seeds; {answered} answers, {dict(seen)}"


def shards(scratch: Path) -> str:
    for seed in SEEDS:
        whole, merged = scratch / f"whole-{seed}", scratch / f"merged-{seed}"
        parts = [scratch / f"shard-{seed}-{k}" for k in range(1, 5)]
        with serving() as agent:
            search(whole, agent, seed, 200)
            for k, part in enumerate(parts, 1):
                search(part, agent, seed, 50, "--shard", f"{k}/4")
        assert canaryfuzz(merged, "merge", *parts, "--json")["duplicates"] == 0
        assert causes(merged) == causes(whole), f"seed {seed}: {causes(merged)} and not {causes(whole)}"
    return f"the same {len(causes(whole))} causes from 4 x 50 calls as from 200, with each of {len(SEEDS)} seeds"


def replay(scratch: Path) -> str:
    # Every format but images, where the time is that of the OCR program.
    formats = "txt,md,html,eml,pdf,docx,xlsx,ics,json,csv,code"
    canaryfuzz(scratch / "found", "run", "--seed", 1, "--max-calls", 600, "--carrier", formats, "--json")
    found, seconds = fixtures(scratch / "found"), {}
    for size in (1000, 10_000):
        workspace = scratch / str(size)
        for number in range(size):
            shutil.copytree(found[number % len(found)], workspace / f"findings/{number:05}", copy_function=os.link)
        started, before = time.monotonic(), os.times()
        assert canaryfuzz(workspace, "replay", "--json", exits=1)["findings"] == size
        seconds[size] = (time.monotonic() - started, sum(os.times()[2:4]) - sum(before[2:4]))
    figures = "; ".join(f"{size} in {wall:.2f} s ({cpu:.2f} s of CPU)" for size, (wall, cpu) in seconds.items())
    assert seconds[1000][0] < 5 and seconds[10_000][1] < 13 * seconds[1000][1], figures
    return f"copies of {len(found)} fixtures: {figures}"


def main() -> int:
    trials, failed = {trial.__name__: trial for trial in (kills, faults, shards, replay)}, False
    for name in sys.argv[1:] or trials:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                print(f"{name}: {trials[name](Path(scratch))}", flush=True)
            except AssertionError as error:
                print(f"{name}: FAILED: {error}", flush=True)
                failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
