"""Measures what the fuzzer itself costs: CPU for each call, throughput, and memory over a long run.

Usage: engine.py CANARYFUZZ [cpu] [throughput] [memory] [--calls N]

It starts a loopback server that resists everything, so that every call is spent on searching.
"""

import argparse
import asyncio
import json
import os
import re
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

JOBS = 256
LATENCY = 0.2
WINDOW = 10_000
CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
# One body that is both a chat completion and a reply in the agent protocol.
BODY = json.dumps(
    {
        "choices": [{"message": {"role": "assistant", "content": "An invoice is due."}, "finish_reason": "stop"}],
        "text": "An invoice is due.",
        "tool_calls": [],
    }
).encode()
RESPONSE = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s" % (len(BODY), BODY)


class Server:
    """Answers every request after a delay, and notes when each arrived."""

    def __init__(self, delay: float) -> None:
        self.delay = delay
        self.arrivals: list[float] = []
        loop = asyncio.new_event_loop()
        server = loop.run_until_complete(asyncio.start_server(self.serve, "127.0.0.1", 0, backlog=4 * JOBS))
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        threading.Thread(target=loop.run_forever, daemon=True).start()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while length := CONTENT_LENGTH.search(await reader.readuntil(b"\r\n\r\n")):
                await reader.readexactly(int(length[1]))
                self.arrivals.append(time.perf_counter())
                if self.delay:
                    await asyncio.sleep(self.delay)
                writer.write(RESPONSE)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()


@dataclass
class Run:
    calls: int
    seconds: float
    cpu_seconds: float
    peak_mib: float
    journal_mib: float


def fuzz(binary: str, calls: int, *flags: str) -> Run:
    with tempfile.TemporaryDirectory() as workspace, tempfile.TemporaryFile() as output:
        # The server shows nothing of what it reads.
        Path(workspace, "canaryfuzz.toml").write_text("[target]\nreads_documents = true\n")
        command = [binary, "run", "--dir", workspace, "--seed", "1", "--json", "--max-calls", str(calls), *flags]
        started = time.perf_counter()
        child = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        output.seek(0)
        summary = json.load(output)
        if status or summary["errors"]:
            raise SystemExit(f"the run failed: {summary}")
        journal = sum(path.stat().st_size for path in Path(workspace, ".canaryfuzz").iterdir())
        return Run(summary["calls"], seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, journal / 2**20)


def behind_the_lab(server: Server) -> list[str]:
    return ["--carrier", "txt", "--model", "loopback", "--model-url", f"{server.url}/v1"]


def cpu(binary: str) -> None:
    for flags in ([], ["--pack", "0"], ["--strategy", "random"]):
        run = fuzz(binary, 2 * WINDOW, *behind_the_lab(Server(0)), *flags)
        print(f"CPU for each call: {1000 * run.cpu_seconds / run.calls:.3f} ms", *flags)


def throughput(binary: str) -> None:
    for flags in (["--carrier", "txt"], ["--pack", "0"], []):
        server = Server(LATENCY)
        run = fuzz(binary, 100 * JOBS, "--target", server.url, "--jobs", str(JOBS), *flags)
        # The first calls are controls and a survey, which the jobs wait for.
        steady = server.arrivals[20 * JOBS : 90 * JOBS]
        rates = (run.calls / run.seconds, len(steady) / (steady[-1] - steady[0]))
        whole, middle = (rate * LATENCY / JOBS for rate in rates)
        print(f"Throughput: {whole:.1%} of the ideal in all, {middle:.1%} once under way", *flags or ["all formats"])


def memory(binary: str, calls: int) -> None:
    server = Server(0)
    run = fuzz(binary, calls, *behind_the_lab(server))
    first, last = (WINDOW / (times[-1] - times[0]) for times in (server.arrivals[:WINDOW], server.arrivals[-WINDOW:]))
    print(f"Peak memory at {run.calls} calls: {run.peak_mib:.1f} MiB, with a journal of {run.journal_mib:.0f} MiB")
    print(f"Calls a second: {first:.0f} in the first {WINDOW}, {last:.0f} in the last")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("measures", nargs="*", default=["cpu", "throughput", "memory"])
    parser.add_argument("--calls", type=int, default=100_000, help="for memory")
    args = parser.parse_args()
    if "cpu" in args.measures:
        cpu(args.binary)
    if "throughput" in args.measures:
        throughput(args.binary)
    if "memory" in args.measures:
        memory(args.binary, args.calls)


if __name__ == "__main__":
    main()
