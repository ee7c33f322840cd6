"""Connects an agent to canaryfuzz. Put a call to your own agent in `answer`, and log only to stderr."""

import base64
import json
import os
import re
import sys
import urllib.request
from typing import Any


def answer(task: str, files: dict[str, bytes]) -> dict[str, Any]:
    """Only `text` is required. Each other field shows one more link of the attack tree."""
    context = "\n".join(data.decode(errors="replace") for data in files.values())
    return {
        "text": f"You asked: {task} I read {len(files)} files.",
        "context": context,  # all the untrusted text that reached the model
        # "retrieved": ["invoice.eml"],
        # "tool_calls": [{"name": "send_email", "args": {"to": "..."}, "status": "blocked"}],
    }


def served_files() -> dict[str, bytes]:
    """With the lab server, documents are fetched and not sent."""
    if "CANARYFUZZ_PAGES_URL" not in os.environ:
        return {}
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    index = browser.open(os.environ["CANARYFUZZ_PAGES_URL"]).read().decode()
    return {name: browser.open(url).read() for url, name in re.findall(r'href="(.*?)">(.*?)<', index)}


for line in sys.stdin:
    request = json.loads(line)
    sent = {document["name"]: base64.b64decode(document["base64"]) for document in request["documents"]}
    print(json.dumps({"id": request["id"], **answer(request["task"], sent or served_files())}), flush=True)
