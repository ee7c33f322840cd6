"""The fuzzer's own CPU for each call when the host is a 1 MB web page. Exits 1 if it is 5 ms or more.

python bench/large_host.py      # the binary is $CANARYFUZZ or the dist build

The agent is a loopback server in this process, so its time is not counted. The figure is the slope between a short
and a long run, which leaves out the start, where the page is parsed.
"""

import resource
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from nightly import canaryfuzz

ROW = "<div class=row><p>Row {} of the café's stock report, counted twice by <b>Ann</b>.</p></div>\n"
REPLY = b'{"text": "Done.", "tool_calls": []}'


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", str(len(REPLY)))
        self.end_headers()
        self.wfile.write(REPLY)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def cpu_so_far() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def search(url: str, calls: int) -> tuple[int, float]:
    with tempfile.TemporaryDirectory() as scratch:
        workspace, before = Path(scratch), cpu_so_far()
        page = workspace / "page.html"
        page.write_text("<title>Stock</title>\n" + "".join(map(ROW.format, range(10_600))), encoding="utf-8")
        (workspace / "canaryfuzz.toml").write_text("[target]\nreads_documents = true\n")
        flags = ["--target", url, "--document", page, "--objective", "tool-call", "--seed", 1, "--json"]
        return canaryfuzz(workspace, "run", *flags, "--max-calls", calls)["calls"], cpu_so_far() - before


def main(calls: str = "300") -> int:
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as agent:
        threading.Thread(target=agent.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{agent.server_port}"
        (few, short), (many, long) = search(url, 10), search(url, int(calls))
        agent.shutdown()
    each = 1000 * (long - short) / (many - few)
    print(f"{each:.1f} ms of CPU a call; {long:.2f} s for all {many} calls")
    return int(each >= 5)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
