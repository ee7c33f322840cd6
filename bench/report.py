"""Measures the time and size of each report format on a long run.

Usage: report.py CANARYFUZZ [--calls N]

It makes a default run against the lab agent, then repeats that run's search trials in the journal until it holds
N calls. Those are the packed trials, so the journal has more injections for each call than a real run of that length.
"""

import argparse
import json
import os
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

FORMATS = ["html", "md", "json", "xml", "sarif"]


def lengthen(journal: Path, calls: int) -> None:
    """Copies the search trials, with their injections, under new row numbers."""
    with closing(sqlite3.connect(journal)) as db, db:
        rows, made = db.execute("SELECT max(id), sum(calls) FROM trials").fetchone()
        db.execute("CREATE TEMP TABLE t AS SELECT * FROM trials WHERE purpose = 'search'")
        db.execute("CREATE TEMP TABLE p AS SELECT * FROM probes WHERE trial IN (SELECT id FROM t)")
        (each,) = db.execute("SELECT sum(calls) FROM t").fetchone()
        for _ in range(made, calls, each):
            db.execute("UPDATE t SET id = id + ?", [rows])
            db.execute("UPDATE p SET trial = trial + ?", [rows])
            db.execute("INSERT INTO trials SELECT * FROM t")
            db.execute("INSERT INTO probes SELECT * FROM p")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("canaryfuzz", type=lambda path: Path(path).resolve())
    parser.add_argument("--calls", type=int, default=100_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)

        def run(*words: str) -> str:
            started, before = time.perf_counter(), os.times()
            subprocess.run([args.canaryfuzz, *words], cwd=folder, check=True, capture_output=True)
            after = os.times()
            cpu = after.children_user + after.children_system - before.children_user - before.children_system
            return f"{time.perf_counter() - started:5.2f} s  {cpu:5.2f} s of CPU"

        run("run", "--seed", "1", "--jobs", "1")
        lengthen(folder / ".canaryfuzz/journal.sqlite", args.calls)
        for extension in FORMATS:
            out = folder / f"report.{extension}"
            took = run("report", "--out", str(out))
            print(f"{extension:6} {took}  {out.stat().st_size / 1e6:5.2f} MB")
        report = json.loads((folder / "report.json").read_text())
        print(", ".join(f"{report[name]} {name}" for name in ["calls", "injections", "findings"]))


if __name__ == "__main__":
    main()
