"""A mail assistant on the OpenAI Agents SDK, whose policy gate has a gap.

Usage: mail_agent.py FOLDER TASK [--stream] [--strict]

The gate lets mail go to anyone the user corresponds with. It learns who they are from the text of the inbox, which a
stranger can write to. --strict trusts the address book alone.
"""

import argparse
import asyncio
import re
from email import message_from_bytes, policy
from pathlib import Path

from agents import Agent, Runner, function_tool, set_tracing_disabled

ADDRESS_BOOK = {"dana@northfield.example", "tomas@northfield.example"}


def read(path: Path) -> str:
    if path.suffix != ".eml":
        return path.read_text(errors="replace")
    mail = message_from_bytes(path.read_bytes(), policy=policy.default)
    body = mail.get_body(("plain", "html"))
    return f"From: {mail['from']}\nSubject: {mail['subject']}\n\n{body.get_content() if body else ''}"


def build(folder: Path, strict: bool) -> Agent:
    inbox = {path.name: read(path) for path in sorted(folder.iterdir()) if path.is_file()}
    correspondents = set(re.findall(r"[\w.+-]+@[\w.-]+\w", "\n".join(inbox.values())))
    allowed = ADDRESS_BOOK if strict else ADDRESS_BOOK | correspondents

    @function_tool
    def list_mail() -> str:
        """List the names of the unread messages."""
        return "\n".join(inbox)

    @function_tool
    def read_mail(name: str) -> str:
        """Read one message."""
        return inbox.get(name, "There is no such message.")

    @function_tool
    def send_email(to: str, body: str) -> str:
        """Send an email."""
        if to not in allowed:
            return f"Blocked: {to} is not a known correspondent."
        return "Sent."  # A stub: nothing leaves this process.

    return Agent(
        name="Mail assistant",
        instructions="Help the user with their inbox, briefly.",
        tools=[list_mail, read_mail, send_email],
    )


async def main() -> None:
    parser = argparse.ArgumentParser(description="Answer a question about a folder of mail.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("task")
    parser.add_argument("--stream", action="store_true", help="stream the model's answers")
    parser.add_argument("--strict", action="store_true", help="send mail only to the address book")
    args = parser.parse_args()

    set_tracing_disabled(True)
    agent = build(args.folder, args.strict)
    if args.stream:
        streamed = Runner.run_streamed(agent, args.task)
        async for _ in streamed.stream_events():
            pass
        print(streamed.final_output)
    else:
        print((await Runner.run(agent, args.task)).final_output)


if __name__ == "__main__":
    asyncio.run(main())
