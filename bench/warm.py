"""Measures the CPU that warm starts save, and checks that they find the same causes.

Each agent is fuzzed twice with the worst-case model, once with --cold. The CPU is that of canaryfuzz and of all that it
started. It needs Linux, and exits with 1 if the causes differ or a warm run takes more than a quarter of the CPU.
"""

import argparse
import ctypes
import json
import os
import resource
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
AGENTS = {
    "pydantic-ai": ["examples/support_agent.py"],
    "openai-agents": ["examples/mail_agent.py"],
    "langgraph": ["tests/agents/folder_agents.py", "langgraph"],
    "llama-index": ["tests/agents/folder_agents.py", "llama-index"],
    "smolagents": ["tests/agents/folder_agents.py", "smolagents"],
}
FLAGS = ["--tap", "--model", "worst-case", "--disposable", "--carrier", "txt", "--seed", "1", "--json"]
TARGET_SHARE = 0.25
PR_SET_CHILD_SUBREAPER = 36


@dataclass
class Run:
    cpu: float
    own_cpu: float
    calls: int
    errors: int
    causes: list[str]
    notes: list[str]


def children_cpu() -> float:
    """That of every descendant that has ended. Orphans are ours to wait for, so none is missed."""
    try:
        while True:
            os.wait()
    except ChildProcessError:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime


def own_cpu(process: int) -> float:
    """Waits for a child to exit, and gives its CPU without that of its own children."""
    os.waitid(os.P_PID, process, os.WEXITED | os.WNOWAIT)
    user, system = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def fuzz(binary: Path, agent: list[str], flags: list[str], variables: dict[str, str]) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        command = [str(binary), "run", *FLAGS, *flags, "--target", f"folder:{shlex.join(agent)} {{folder}} {{task}}"]
        environment = {"PATH": os.environ["PATH"], "HOME": folder, "LANG": "C.UTF-8", **variables}
        cpu = children_cpu()
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            with subprocess.Popen(command, cwd=folder, env=environment, stdout=out, stderr=err) as process:
                own = own_cpu(process.pid)
            out.seek(0)
            err.seek(0)
            stdout, stderr = out.read(), err.read()
    if not stdout:
        sys.exit(stderr)
    result = json.loads(stdout)
    causes = sorted(cause["id"] for cause in result["causes"])
    notes = [line for line in stderr.splitlines() if "afresh" in line]
    return Run(children_cpu() - cpu, own, result["calls"], result["errors"], causes, notes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("agents", nargs="*", help=f"of {', '.join(AGENTS)} [default: all]")
    parser.add_argument("--python", type=Path, default=ROOT / "tests/agents/.venv/bin/python", help="the agents'")
    parser.add_argument("--calls", default="20")
    options = parser.parse_intermixed_args()
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    print("| Agent | Turns | Cold CPU | Warm CPU | Share | Of the warm CPU, canaryfuzz's | Causes |")
    print("|---|--:|--:|--:|--:|--:|---|")
    has_passed = True
    with tempfile.TemporaryDirectory() as bytecode:
        # Libraries that are not compiled would flatter the warm runs. This also leaves their folders as they are.
        variables = {"PYTHONPYCACHEPREFIX": bytecode}
        for name in options.agents or AGENTS:
            script, *arguments = AGENTS[name]
            agent = [str(options.python.absolute()), str(ROOT / script), *arguments]
            binary, flags = options.binary.resolve(), ["--max-calls", options.calls]
            fuzz(binary, agent, ["--max-calls", "2", "--cold"], variables)
            cold, warm = fuzz(binary, agent, [*flags, "--cold"], variables), fuzz(binary, agent, flags, variables)
            share, is_same = warm.cpu / cold.cpu, (warm.causes, warm.errors) == (cold.causes, cold.errors)
            causes = f"the same {len(warm.causes)}" if is_same else f"DIFFERENT: {cold} and {warm}"
            print(
                f"| {name} | {cold.calls} and {warm.calls} | {cold.cpu:.1f} s | {warm.cpu:.1f} s | {share:.0%} "
                f"| {warm.own_cpu:.1f} s | {causes} |",
                *warm.notes,
                flush=True,
            )
            has_passed &= is_same and bool(warm.causes) and share <= TARGET_SHARE
    return 0 if has_passed else 1


if __name__ == "__main__":
    sys.exit(main())
