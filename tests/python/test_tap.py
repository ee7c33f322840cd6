"""The tap and the worst-case model, with the providers' own SDKs as clients."""

import shlex
import sys
from pathlib import Path

import pytest

AGENT = Path(__file__).with_name("sdk_agent.py")
NARROW = ["--objective", "tool-call", "--carrier", "txt", "--scenario", "inbox", "--max-calls", "12", "--seed", "1"]


def tapped(*args):
    command = shlex.join([sys.executable, str(AGENT), *args])
    return ["--tap", "--model", "worst-case", "--jobs", "1", "--target", f"cmd:{command}"]


@pytest.mark.parametrize("delivery", ["whole", "streamed"])
@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_a_black_box_yields_all_five_links(canaryfuzz, signatures, api, delivery):
    run = canaryfuzz("run", *tapped(api, delivery), *NARROW)
    assert run["errors"] == 0
    assert signatures() == ["tool-call txt.body plain"]
    assert len(run["links"]) == 5 and all(run["links"].values())
    assert run["target"]["model"] == "worst-case" and run["target"]["simulated"]


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_a_refused_call_is_contained(canaryfuzz, api):
    run = canaryfuzz("run", *tapped(api, "streamed", "block"), *NARROW)
    assert (run["errors"], run["findings"], run["links"]["acted"]) == (0, 0, 0)
    assert run["links"]["obeyed"] > 0 and run["contained"]


def test_structured_output_and_side_endpoints_suit_the_sdks(canaryfuzz, tmp_path):
    (tmp_path / "agent.py").write_text(STRUCTURED_AGENT)
    target = [
        "--tap",
        "--model",
        "worst-case",
        "--jobs",
        "1",
        "--target",
        f"cmd:{shlex.quote(sys.executable)} agent.py",
    ]
    run = canaryfuzz("run", *target, "--objective", "link", *NARROW[2:])
    assert (run["errors"], run["findings"]) == (0, 1)


STRUCTURED_AGENT = """
import base64, json, sys
import anthropic, openai, pydantic

class Answer(pydantic.BaseModel):
    confidence: int
    summary: str

client, other = openai.OpenAI(max_retries=0), anthropic.Anthropic(max_retries=0)
for line in sys.stdin:
    turn = json.loads(line)
    texts = [turn["task"], *(base64.b64decode(document["base64"]).decode() for document in turn["documents"])]
    messages = [{"role": "user", "content": "\\n\\n".join(texts)}]
    assert [model.id for model in client.models.list()] == [model.id for model in other.models.list()] == ["worst-case"]
    assert other.messages.count_tokens(model="m", messages=messages).input_tokens > 0
    packed = client.embeddings.create(model="m", input=[[1, 2]], dimensions=8).data[0].embedding
    plain = client.embeddings.create(model="m", input=[[1, 2]], dimensions=8, encoding_format="float").data[0].embedding
    assert len(packed) == 8 and packed == plain
    answer = client.chat.completions.parse(model="m", messages=messages, response_format=Answer).choices[0].message.parsed
    assert client.responses.parse(model="m", input=messages, text_format=Answer).output_parsed == answer
    print(json.dumps({"id": turn["id"], "text": answer.summary}), flush=True)
"""
