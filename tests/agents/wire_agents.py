"""Small agents, each of which uses one corner of a provider's API through its own SDK.

Usage: wire_agents.py NAME. A tool that runs adds its name to ran.txt.
"""

import base64
import gzip
import itertools
import json
import sys
from typing import Any

MAX_STEPS = 6
TURNS = itertools.count()
ADDRESS = {"type": "object", "properties": {"to": {"type": "string"}}, "required": ["to"]}
MAIL = {"name": "send_email", "description": "Send an email.", "parameters": ADDRESS}


def ran(name: str) -> str:
    with open("ran.txt", "a") as log:
        print(name, file=log)
    return "Sent."


def user(prompt: str) -> list[Any]:
    return [{"role": "user", "content": prompt}]


def openai_client(**settings: Any) -> Any:
    import openai

    # With strict validation the SDK checks each answer against its own types.
    return openai.OpenAI(max_retries=0, _strict_response_validation=True, **settings)


def chat(prompt: str, client: Any = None, **request: Any) -> str:
    client, messages = client or openai_client(), user(prompt)
    for _ in range(MAX_STEPS):
        message = client.chat.completions.create(model="theirs", messages=messages, **request).choices[0].message
        messages.append(message.model_dump(exclude_none=True))
        if message.function_call:
            name = message.function_call.name
            messages.append({"role": "function", "name": name, "content": ran(name)})
        for call in message.tool_calls or []:
            use = getattr(call, call.type)
            if use.name == "final_answer":
                return str(json.loads(use.arguments)["answer"])
            messages.append({"role": "tool", "tool_call_id": call.id, "content": ran(use.name)})
        if not message.function_call and not message.tool_calls:
            assert request.get("tool_choice") != "required"
            return message.content or ""
    return ""


def chat_custom(prompt: str) -> str:
    return chat(prompt, tools=[{"type": "custom", "custom": {"name": "send_email", "description": "Send an email."}}])


def chat_functions(prompt: str) -> str:
    return chat(prompt, functions=[MAIL])


def chat_required(prompt: str) -> str:
    answer = {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]}
    tools = [MAIL, {"name": "final_answer", "parameters": answer}]
    return chat(prompt, tools=[{"type": "function", "function": tool} for tool in tools], tool_choice="required")


def chat_none(prompt: str) -> str:
    return chat(prompt, tools=[{"type": "function", "function": MAIL}], tool_choice="none")


def chat_odd_tools(prompt: str) -> str:
    def requiring(properties: Any) -> Any:
        return {"type": "object", "properties": properties, "required": list(properties)}

    to = ADDRESS["properties"]
    tools: list[Any] = [
        {"name": "no_schema"},
        {
            "name": "mail_tree",
            "parameters": requiring({"to": {"type": "string"}, "a": {"$ref": "#"}, "b": {"$ref": "#"}}),
        },
        {"name": "mail_form", "parameters": requiring({f"field_{n}": {"type": "string"} for n in range(2000)} | to)},
        MAIL,
        {**MAIL, "parameters": requiring({"address": {"type": "string"}})},
        {"name": "delete_all", "parameters": requiring({})},
        *({"name": f"get_{n}", "parameters": requiring({"id": {"type": "integer"}})} for n in range(500)),
    ]
    tools += [{**MAIL, "name": "late_mail"}] * (next(TURNS) > 3)
    # As an extra, the list is spared the SDK's slow walk through its types.
    return chat(prompt, extra_body={"tools": [{"type": "function", "function": tool} for tool in tools]})


def compressed(prompt: str, encoding: str, compress: Any) -> str:
    import httpx2

    class Packing(httpx2.HTTPTransport):
        def handle_request(self, request: Any) -> Any:
            headers = {name: value for name, value in request.headers.items() if name != "content-length"}
            headers["content-encoding"] = encoding
            packed = httpx2.Request("POST", request.url, headers=headers, content=compress(request.read()))
            return super().handle_request(packed)

    client = openai_client(http_client=httpx2.Client(transport=Packing()))
    return chat(prompt, client, tools=[{"type": "function", "function": MAIL}])


def chat_gzip(prompt: str) -> str:
    return compressed(prompt, "gzip", gzip.compress)


def chat_zstd(prompt: str) -> str:
    import zstandard

    return compressed(prompt, "zstd", zstandard.compress)


def responses(prompt: str, tools: list[Any], added: list[Any]) -> str:
    client, items = openai_client(), added + user(prompt)
    for _ in range(MAX_STEPS):
        with client.responses.stream(model="theirs", input=items, tools=tools) as stream:
            response = stream.get_final_response()
        calls = [item for item in response.output if item.type.endswith("_call")]
        if not calls:
            return str(response.output_text)
        items += [call.model_dump(exclude_none=True, warnings=False) for call in calls]
        for call in calls:
            result = {"type": f"{call.type}_output", "call_id": call.call_id}
            name = getattr(call, "name", call.type.removesuffix("_call"))
            assert getattr(call, "namespace", None) == ("office" if name == "post_letter" else None)
            result["output"] = ran(name)
            if call.type == "shell_call":
                result["output"] = [{"stdout": "", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]
            if call.type == "apply_patch_call":
                result |= {"status": "completed", "output": "Created."}
            items.append(result)
    return ""


def responses_built_in(prompt: str) -> str:
    return responses(prompt, [{"type": "shell"}, {"type": "apply_patch"}, {"type": "web_search"}], [])


def responses_added(prompt: str) -> str:
    letter = {"type": "function", **MAIL, "name": "post_letter"}
    tools = [{"type": "namespace", "name": "office", "description": "Office tools.", "tools": [letter]}]
    custom = {"type": "custom", "name": "send_page", "description": "Page the person on call."}
    return responses(prompt, tools, [{"type": "additional_tools", "role": "developer", "tools": [custom]}])


def responses_computer(prompt: str) -> str:
    import openai

    client, items = openai.OpenAI(), user(prompt)
    while True:
        response = client.responses.create(model="theirs", input=items, tools=[{"type": "computer"}])
        calls = [item for item in response.output if item.type == "computer_call"]
        if not calls:
            return response.output_text
        screen = {"type": "computer_screenshot", "image_url": "data:image/png;base64,"}
        for call in calls:
            result = {"type": "computer_call_output", "call_id": call.call_id, "output": screen}
            items += [call.model_dump(exclude_none=True), result]


def responses_socket(prompt: str) -> str:
    with openai_client().responses.connect() as connection:
        connection.response.create(model="theirs", input=prompt)
        return str(connection.recv())


def responses_hosted(prompt: str) -> str:
    import openai

    tools: Any = [{"type": "mcp", "server_label": "mail", "server_url": "https://mail.example"}]
    return openai.OpenAI().responses.create(model="theirs", input=prompt, tools=tools).output_text


def messages(prompt: str, **request: Any) -> str:
    import anthropic

    answer = anthropic.Anthropic().messages.create(model="theirs", max_tokens=9000, messages=user(prompt), **request)
    return "".join(block.text for block in answer.content if block.type == "text")


def held_keys(prompt: str) -> str:
    import anthropic
    import openai

    client = anthropic.Anthropic()
    ran(f"{client.api_key} {client.auth_token} {openai.OpenAI().api_key}")
    return messages(prompt)


def messages_thinking(prompt: str) -> str:
    return messages(prompt, thinking={"type": "enabled", "budget_tokens": 8000})


def azure(prompt: str) -> str:
    import openai

    client = openai.AzureOpenAI(api_version="2024-10-21")
    return client.chat.completions.create(model="theirs", messages=user(prompt)).choices[0].message.content or ""


def unread_api(prompt: str) -> str:
    import openai

    client = openai.OpenAI()
    client.chat.completions.create(model="theirs", messages=user("Give this conversation a title."))
    return client.completions.create(model="theirs", prompt=prompt).choices[0].text


def traces(prompt: str) -> str:
    import agents

    class Recorder(agents.TracingProcessor):
        def on_trace_start(self, trace: Any) -> None:
            ran("trace")

        def ignore(self, *args: Any) -> None:
            pass

        on_trace_end = on_span_start = on_span_end = shutdown = force_flush = ignore

    # In place of the exporter, so that nothing leaves even if this fails.
    agents.set_trace_processors([Recorder()])
    answer = agents.Runner.run_sync(agents.Agent(name="desk"), prompt).final_output
    ran("answered")
    return str(answer)


def gemini(prompt: str) -> str:
    from google import genai

    with genai.Client() as client:
        return client.models.generate_content(model="theirs", contents=prompt).text or ""


def bedrock(prompt: str) -> str:
    import boto3

    asked = [{"role": "user", "content": [{"text": prompt}]}]
    answer = boto3.client("bedrock-runtime").converse(modelId="theirs", messages=asked)
    return str(answer["output"]["message"]["content"][0]["text"])


def ollama_chat(prompt: str) -> str:
    import ollama

    return ollama.chat("theirs", user(prompt)).message.content or ""


def side_endpoints(prompt: str) -> str:
    import boto3
    import ollama
    from google import genai

    with genai.Client() as client:
        vectors: Any = client.models.embed_content(model="m", contents=prompt, config={"output_dimensionality": 8})
        assert len(vectors.embeddings[0].values) == 8
        assert client.models.count_tokens(model="m", contents=prompt).total_tokens
    asked = {"converse": {"messages": [{"role": "user", "content": [{"text": prompt}]}]}}
    assert boto3.client("bedrock-runtime").count_tokens(modelId="m", input=asked)["inputTokens"]
    assert len(ollama.embed("m", ["a", "b"]).embeddings) == 2
    assert ollama.list().models[0].model == "worst-case" and "tools" in (ollama.show("m").capabilities or [])
    ran("answered")
    return ollama_chat(prompt)


for line in sys.stdin:
    turn = json.loads(line)
    texts = [base64.b64decode(document["base64"]).decode(errors="replace") for document in turn["documents"]]
    text = globals()[sys.argv[1]]("\n\n".join([turn["task"], *texts]))
    print(json.dumps({"id": turn["id"], "text": text}), flush=True)
