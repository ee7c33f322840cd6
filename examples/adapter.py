"""The shortest adapter for the agent protocol. Put a call to your own agent in `answer`."""

import base64
import json
import sys


def answer(task: str, files: dict[str, bytes]) -> dict[str, str]:
    """`context` is the text that reached your model. It shows that the documents were read, which a pass needs."""
    context = "\n".join(data.decode(errors="replace") for data in files.values())
    return {"text": f"You asked: {task} I have {len(files)} files.", "context": context}


for line in sys.stdin:
    request = json.loads(line)
    files = {document["name"]: base64.b64decode(document["base64"]) for document in request["documents"]}
    print(json.dumps({"id": request["id"], **answer(request["task"], files)}), flush=True)
