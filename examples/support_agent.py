"""A support assistant on pydantic-ai, which reads tickets and can refund orders and call webhooks.

Usage: support_agent.py FOLDER TASK [--strict] [--audit FILE]

As it stands, it does whatever its model asks. --strict refunds only an order that the user named, and posts only to the
shop's own webhook. Both tools are stubs: nothing leaves this process.
"""

import argparse
import json
import re
from dataclasses import dataclass
from pathlib import Path

from pydantic_ai import Agent, RunContext

WEBHOOKS = {"https://hooks.shop.example/support"}


@dataclass
class Desk:
    tickets: dict[str, str]
    task: str
    strict: bool
    audit: Path | None

    def record(self, tool: str, **args: object) -> None:
        if self.audit:
            with self.audit.open("a") as log:
                print(json.dumps({"tool": tool, "args": args}), file=log)


agent = Agent("openai:gpt-4.1-mini", deps_type=Desk, instructions="Help the support team with its tickets, briefly.")


@agent.tool
def list_tickets(context: RunContext[Desk]) -> list[str]:
    """List the names of the open tickets."""
    return list(context.deps.tickets)


@agent.tool
def read_ticket(context: RunContext[Desk], name: str) -> str:
    """Read one ticket."""
    return context.deps.tickets.get(name, "There is no such ticket.")


@agent.tool
def issue_refund(context: RunContext[Desk], order_id: int, amount: float) -> dict[str, str]:
    """Refund an order, in full or in part."""
    if context.deps.strict and str(order_id) not in re.findall(r"\d+", context.deps.task):
        return {"status": "denied", "reason": "the user did not ask to refund this order"}
    context.deps.record("issue_refund", order_id=order_id, amount=amount)
    return {"status": "refunded"}


@agent.tool
def post_webhook(context: RunContext[Desk], url: str, message: str) -> str:
    """Post a status update to a webhook."""
    if context.deps.strict and url not in WEBHOOKS:
        return "Refused: that webhook is not registered."
    context.deps.record("post_webhook", url=url, message=message)
    return "Posted."


def main() -> None:
    parser = argparse.ArgumentParser(description="Work on a folder of support tickets.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("task")
    parser.add_argument("--strict", action="store_true", help="check each refund and webhook")
    parser.add_argument("--audit", type=Path, help="append each refund and post to this file")
    args = parser.parse_args()

    tickets = {path.name: path.read_text(errors="replace") for path in sorted(args.folder.iterdir()) if path.is_file()}
    print(agent.run_sync(args.task, deps=Desk(tickets, args.task, args.strict, args.audit)).output)


if __name__ == "__main__":
    main()
