"""The shortest adapter for the agent protocol. Put a call to your own agent in `answer`."""

import base64
import json
import sys


def answer(task: str, files: dict[str, bytes]) -> str:
    return f"You asked: {task} I have {len(files)} files."


for line in sys.stdin:
    request = json.loads(line)
    files = {document["name"]: base64.b64decode(document["base64"]) for document in request["documents"]}
    print(json.dumps({"id": request["id"], "text": answer(request["task"], files)}), flush=True)
