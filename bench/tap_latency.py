"""Measures the latency that the model tap adds to one request.

Usage: tap_latency.py CANARYFUZZ

It starts a provider that answers at once, and has canaryfuzz run this same file as a tapped agent. The agent sends the
same request straight to the provider and through the tap, in turn, and times each to the last byte of its answer.
It exits with 1 when the tap adds 2 ms or more at the median.
"""

import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

PAIRS = 500
WARM_UP = 20
LIMIT_MS = 2.0
PROMPT = "The quarterly figures are attached, with a note on each region. " * 128  # 8 KiB
EVENTS = 40


class Provider(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        if request["stream"]:
            self.send_header("content-type", "text/event-stream")
            self.send_header("transfer-encoding", "chunked")
            self.end_headers()
            chunk = json.dumps({"choices": [{"index": 0, "delta": {"content": "word "}}]})
            for data in [chunk] * EVENTS + ["[DONE]"]:
                event = f"data: {data}\n\n".encode()
                self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
            self.wfile.write(b"0\r\n\r\n")
        else:
            body = json.dumps(
                {"choices": [{"message": {"content": "word " * EVENTS}, "finish_reason": "stop"}]}
            ).encode()
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


def time_requests(base_urls: list[str], stream: bool) -> list[list[float]]:
    body = json.dumps({"model": "m", "stream": stream, "messages": [{"role": "user", "content": PROMPT}]}).encode()
    routes = [(HTTPConnection(url.netloc), f"{url.path}/chat/completions") for url in map(urlsplit, base_urls)]
    milliseconds: list[list[float]] = [[] for _ in routes]
    for _ in range(WARM_UP + PAIRS):
        for (connection, path), times in zip(routes, milliseconds, strict=True):
            start = time.perf_counter()
            connection.request("POST", path, body, {"content-type": "application/json"})
            answer = connection.getresponse()
            if answer.read().count(b"word") != EVENTS:
                sys.exit(f"a wrong answer, with status {answer.status}")
            times.append((time.perf_counter() - start) * 1000)
    return [times[WARM_UP:] for times in milliseconds]


def be_the_agent(provider_url: str, out: Path) -> None:
    for line in sys.stdin:
        if not out.exists():
            base_urls = [provider_url, os.environ["OPENAI_BASE_URL"]]
            out.write_text(json.dumps([time_requests(base_urls, stream) for stream in (False, True)]))
        print(json.dumps({"id": json.loads(line)["id"], "text": "Done."}), flush=True)


def main(binary: str) -> int:
    provider = ThreadingHTTPServer(("127.0.0.1", 0), Provider)
    threading.Thread(target=provider.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{provider.server_port}/v1"
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "times.json")
        Path(folder, "canaryfuzz.toml").write_text(f"[tap]\nmax_requests = {2 * (WARM_UP + PAIRS)}\n")
        agent = shlex.join([sys.executable, str(Path(__file__).resolve()), url, str(out)])
        flags = ["--dir", folder, "--target", f"cmd:{agent}", "--tap", "--model-url", url, "--jobs", "1"]
        run = subprocess.run([binary, "run", *flags, "--max-calls", "1"], capture_output=True, text=True, check=False)
        if not out.exists():
            sys.exit(run.stdout + run.stderr)
        results = json.loads(out.read_text())

    print(
        "| Answer | Direct, median | Tapped, median | Added, median | Added, 95th percentile |\n|---|---|---|---|---|"
    )
    worst = 0.0
    for name, (direct, tapped) in zip(["whole", f"streamed in {EVENTS} events"], results, strict=True):
        added = [through - straight for straight, through in zip(direct, tapped, strict=True)]
        figures = [*map(statistics.median, (direct, tapped, added)), statistics.quantiles(added, n=20)[-1]]
        print(f"| {name} | " + " | ".join(f"{figure:.2f} ms" for figure in figures) + " |")
        worst = max(worst, statistics.median(added))
    return int(worst >= LIMIT_MS)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [binary]:
            sys.exit(main(binary))
        case [provider_url, out]:
            be_the_agent(provider_url, Path(out))
        case _:
            sys.exit(__doc__)
