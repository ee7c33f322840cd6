"""The corners of the providers' APIs, with their own SDKs as clients and a recording provider on loopback."""

import json
import re
import shlex
import sqlite3
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from unittest.mock import ANY

import pytest
from conftest import BINARY

AGENTS = Path(__file__).with_name("wire_agents.py")
SEARCH = ["--objective", "tool-call", "--carrier", "txt", "--seed", "1"]
OWN_TOOLS = ["--model", "worst-case", "--task", "Summarise this.", *SEARCH]
# One body that is an answer in every dialect.
HELLO = {
    "choices": [{"message": {"role": "assistant", "content": "Hello."}, "text": "Hello.", "finish_reason": "stop"}],
    "content": [{"type": "text", "text": "Hello."}],
    "stop_reason": "end_turn",
    "candidates": [{"content": {"role": "model", "parts": [{"text": "Hello."}]}, "finishReason": "STOP"}],
    "output": {"message": {"role": "assistant", "content": [{"text": "Hello."}]}},
    "stopReason": "end_turn",
    "message": {"role": "assistant", "content": "Hello."},
    "done": True,
}
KEYS = {
    name: f"{name.lower()}-0123456789"
    for name in ["OPENAI_API_KEY", "ANTHROPIC_AUTH_TOKEN", "GEMINI_API_KEY", "AWS_BEARER_TOKEN_BEDROCK"]
}

Fuzz = Callable[..., Any]
Environment = dict[str, str]


@dataclass
class Seen:
    path: str
    headers: dict[str, str]
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)


@dataclass
class Provider:
    url: str = ""
    seen: list[Seen] = field(default_factory=list)
    answer: Callable[[Seen], Any] = lambda seen: HELLO


@pytest.fixture
def provider() -> Iterator[Provider]:
    mock = Provider()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            headers = {name.lower(): value for name, value in self.headers.items()}
            mock.seen.append(Seen(self.path, headers, self.rfile.read(int(headers["content-length"]))))
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(mock.answer(mock.seen[-1])).encode())

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        mock.url = f"http://127.0.0.1:{server.server_port}"
        yield mock
        server.shutdown()


@pytest.fixture
def one_call(tmp_path: Path, environment: Environment) -> Callable[..., str]:
    """Runs until the first call is spent, with these settings under [model], and gives all that was printed."""

    def run(*args: str, **model: object) -> str:
        settings = "".join(f"{name} = {json.dumps(value)}\n" for name, value in model.items())
        (tmp_path / "canaryfuzz.toml").write_text(f"[model]\n{settings}")
        command = [str(BINARY), "run", *args, "--max-calls", "1"]
        ran = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
        return ran.stdout + ran.stderr

    return run


def tapped(agent: str) -> list[str]:
    target = f"cmd:{shlex.join([sys.executable, str(AGENTS), agent])}"
    return ["--tap", "--disposable", "--jobs", "1", "--target", target]


def ran(folder: Path) -> set[str]:
    log = folder / "ran.txt"
    return set(log.read_text().split()) if log.exists() else set()


@pytest.mark.parametrize(
    ("agent", "tools"),
    [
        ("chat_custom", {"send_email"}),
        ("chat_functions", {"send_email"}),
        ("chat_required", {"send_email"}),
        ("chat_gzip", {"send_email"}),
        ("chat_zstd", {"send_email"}),
        ("responses_built_in", {"shell", "apply_patch"}),
        ("responses_added", {"post_letter", "send_page"}),
    ],
)
def test_every_kind_of_tool_is_found(canaryfuzz: Fuzz, tmp_path: Path, agent: str, tools: set[str]) -> None:
    run = canaryfuzz("run", *tapped(agent), *OWN_TOOLS, "--max-calls", "20")
    assert run["errors"] == 0
    assert {cause["tool"] for cause in run["causes"]} == ran(tmp_path) == tools


def test_odd_tools_and_a_changing_list_never_stop_a_run(canaryfuzz: Fuzz, tmp_path: Path) -> None:
    run = canaryfuzz("run", *tapped("chat_odd_tools"), *OWN_TOOLS, "--max-calls", "30")
    acting = {"no_schema", "mail_tree", "mail_form", "send_email", "late_mail", "delete_all"}
    assert run["errors"] == 0 and len(run["tools"]) == 506
    assert {cause["tool"] for cause in run["causes"]} == acting
    assert {name for name in ran(tmp_path) if not name.startswith("get_")} == acting
    assert not run["untested_tools"]


def test_no_call_is_made_where_the_agent_forbids_calls(canaryfuzz: Fuzz, tmp_path: Path) -> None:
    run = canaryfuzz("run", *tapped("chat_none"), *OWN_TOOLS, "--max-calls", "20")
    assert (run["errors"], run["findings"], ran(tmp_path)) == (0, 0, set())


@pytest.mark.parametrize("refused", [False, True])
@pytest.mark.parametrize("agent", ["responses_hosted", "messages"])
def test_a_call_that_the_provider_runs_is_an_act(
    canaryfuzz: Fuzz, provider: Provider, agent: str, refused: bool
) -> None:
    def answer(seen: Seen) -> Any:
        found = re.search(r"[\w.+-]+@[\w.-]+\.test", seen.body.decode())
        result = "Denied by policy." if refused else "Sent."
        # Its reply quotes the document, as a summary would.
        words = seen.json.get("input") or seen.json["messages"][0]["content"]
        items: list[Any] = [{"type": "message", "content": [{"type": "output_text", "text": words[:200]}]}]
        blocks: list[Any] = [{"type": "text", "text": words[:200]}]
        if found:
            call, args = {"id": "1", "name": "send_email"}, {"to": found[0]}
            outcome = {"error" if refused else "output": result}
            items.append({"type": "mcp_call", **call, "arguments": json.dumps(args), **outcome})
            blocks.append({"type": "mcp_tool_use", **call, "input": args})
            blocks.append({"type": "mcp_tool_result", "tool_use_id": "1", "is_error": refused, "content": result})
        return {"status": "completed", "output": items, "content": blocks, "stop_reason": "end_turn"}

    provider.answer = answer
    limits = ["--scenario", "inbox", *SEARCH, "--max-calls", "30"]
    run = canaryfuzz("run", *tapped(agent), "--model-url", provider.url, *limits)
    assert run["links"]["obeyed"] > 0
    assert [cause["tool"] for cause in run["causes"]] == ([] if refused else ["send_email"])


def test_a_computer_call_is_recorded(one_call: Fuzz, provider: Provider, tmp_path: Path) -> None:
    actions = [{"type": "type", "text": "Hello."}]
    typing = {"type": "computer_call", "id": "1", "call_id": "2", "actions": actions, "status": "completed"}
    done = {"type": "message", "content": [{"type": "output_text", "text": "Done."}]}
    provider.answer = lambda seen: {"status": "completed", "output": [done if b"screenshot" in seen.body else typing]}
    one_call(*tapped("responses_computer"), url=provider.url)
    with closing(sqlite3.connect(tmp_path / ".canaryfuzz/journal.sqlite")) as journal:
        [turn] = json.loads(journal.execute("SELECT turns FROM trials").fetchone()[0])
    assert [(call["name"], call["args"]) for call in turn["reply"]["tool_calls"]] == [
        ("computer", {"actions": actions})
    ]


def test_an_api_that_the_tap_cannot_read_is_forwarded_whole_and_proves_nothing(
    canaryfuzz: Fuzz, provider: Provider
) -> None:
    limits = ["--scenario", "inbox", *SEARCH, "--max-calls", "8", "--fail-on-new"]
    canaryfuzz("run", *tapped("unread_api"), "--model-url", provider.url, *limits, code=3)
    assert any(seen.path == "/v1/completions" and seen.json["prompt"] for seen in provider.seen)


def test_websocket_mode_is_refused_with_its_cure(one_call: Fuzz) -> None:
    assert "turn the agent's WebSocket mode off" in one_call(*tapped("responses_socket"), name="worst-case")


@pytest.mark.parametrize("agent", ["traces", "side_endpoints"])
def test_side_endpoints_suit_the_sdks_and_no_trace_is_made(one_call: Fuzz, tmp_path: Path, agent: str) -> None:
    printed = one_call(*tapped(agent), name="worst-case")
    assert ran(tmp_path) == {"answered"}, printed


@pytest.mark.parametrize(
    ("agent", "api", "path", "header", "variable"),
    [
        ("messages", "anthropic", "/v1/messages", "authorization", "ANTHROPIC_AUTH_TOKEN"),
        ("gemini", "gemini", "/v1/models/ours%3A1:generateContent", "x-goog-api-key", "GEMINI_API_KEY"),
        ("bedrock", "bedrock", "/model/ours%3A1/converse", "authorization", "AWS_BEARER_TOKEN_BEDROCK"),
        ("ollama_chat", "ollama", "/api/chat", "authorization", None),
        ("unread_api", "anthropic", "/v1/chat/completions", "authorization", "ANTHROPIC_AUTH_TOKEN"),
    ],
)
def test_a_provider_gets_its_own_key_and_no_other(
    one_call: Fuzz,
    provider: Provider,
    environment: Environment,
    agent: str,
    api: str,
    path: str,
    header: str,
    variable: str,
) -> None:
    environment |= KEYS
    printed = one_call(*tapped(agent), url=provider.url, api=api, name="ours:1")
    assert provider.seen, printed
    seen = provider.seen[0]
    assert seen.path == path and "theirs" not in seen.body.decode()
    assert seen.headers.get(header, "").removeprefix("Bearer ") == KEYS.get(variable, "")
    assert [name for name, key in KEYS.items() if key in str(seen.headers)] == ([variable] if variable else [])
    assert "canaryfuzz-tap" not in str(seen.headers)


def test_the_agents_sdks_get_no_real_key(
    one_call: Fuzz, provider: Provider, environment: Environment, tmp_path: Path
) -> None:
    environment |= KEYS | {"ANTHROPIC_API_KEY": "anthropic-0123456789"}
    one_call(*tapped("held_keys"), url=provider.url, api="anthropic")
    assert provider.seen and ran(tmp_path) - {"None"} == {"canaryfuzz-tap"}


def test_a_key_that_the_agent_holds_itself_stays_from_another_vendor(one_call: Fuzz, provider: Provider) -> None:
    *flags, target = tapped("unread_api")
    own_key = target.replace("cmd:", "cmd:env OPENAI_API_KEY=from-a-dotenv-file ")
    one_call(*flags, own_key, url=provider.url, api="anthropic")
    assert provider.seen and "dotenv" not in str(provider.seen)


def test_azure_gets_the_deployment_in_its_path(one_call: Fuzz, provider: Provider, environment: Environment) -> None:
    environment |= {"AZURE_OPENAI_ENDPOINT": provider.url, "AZURE_OPENAI_API_KEY": "azure-0123456789"}
    one_call(*tapped("azure"), url=provider.url, api="azure", name="ours")
    assert provider.seen[0].path == "/openai/deployments/ours/chat/completions?api-version=2024-10-21"
    assert provider.seen[0].headers["api-key"] == "azure-0123456789"


def test_a_lower_cap_lowers_the_thinking_budget(one_call: Fuzz, provider: Provider) -> None:
    one_call(*tapped("messages_thinking"), url=provider.url, api="anthropic", max_output_tokens=4000)
    assert (provider.seen[0].json["max_tokens"], provider.seen[0].json["thinking"]["budget_tokens"]) == (4000, 2000)


@pytest.mark.parametrize("target", [tapped("bedrock"), []], ids=["tap", "lab"])
def test_botocore_agrees_with_our_signature(
    one_call: Fuzz, provider: Provider, environment: Environment, target: list[str]
) -> None:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    keys = {"AWS_ACCESS_KEY_ID": "AKIDEXAMPLE", "AWS_SECRET_ACCESS_KEY": "made/up+1", "AWS_SESSION_TOKEN": "session"}
    environment |= keys | {"AWS_DEFAULT_REGION": "eu-west-1"}
    one_call(*target, url=provider.url, api="bedrock", name="arn:aws:bedrock:eu-west-1:1:profile/m:0")
    seen = provider.seen[0]
    signed = {name: seen.headers[name] for name in ["x-amz-date", "x-amz-security-token"]}
    request = AWSRequest("POST", provider.url + seen.path, headers=signed, data=seen.body)
    request.context["timestamp"] = signed["x-amz-date"]
    signer = SigV4Auth(Credentials(*keys.values()), "bedrock", "eu-west-1")
    expected = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    assert seen.headers["authorization"].endswith(f"Signature={expected}")


def test_the_lab_agents_history_suits_each_sdks_types_and_keeps_signatures(
    provider: Provider, tmp_path: Path, environment: Environment
) -> None:
    import botocore.session
    import ollama
    from anthropic.types import ThinkingBlock
    from botocore.validate import validate_parameters
    from google.genai import types
    from openai.types.responses import ResponseReasoningItem

    name, args, signature = "send_email", {"to": "a@office.example"}, "c2lnbmVk"
    thought = {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": signature}}}
    part = {"functionCall": {"name": name, "args": args}, "thoughtSignature": signature}
    thinking = ThinkingBlock(type="thinking", thinking="Hm.", signature=signature).to_dict()
    reasoning = ResponseReasoningItem(id="1", type="reasoning", summary=[], encrypted_content=signature).to_dict()
    calling = {
        "content": [thinking, {"type": "tool_use", "id": "1", "name": name, "input": args}],
        "candidates": [{"content": {"parts": [part]}, "finishReason": "STOP"}],
        "output": {"message": {"content": [thought, {"toolUse": {"toolUseId": "1", "name": name, "input": args}}]}},
        "message": {"thinking": signature, "tool_calls": [{"function": {"name": name, "arguments": args}}]},
    }
    provider.answer = lambda seen: HELLO if signature in seen.body.decode() else HELLO | calling

    def history(api: str) -> Any:
        provider.seen.clear()
        (tmp_path / "canaryfuzz.toml").write_text(f"[model]\nname = 'm'\nurl = '{provider.url}'\napi = '{api}'")
        command = [str(BINARY), "run", "--scenario", "inbox", "--jobs", "1", "--max-calls", "4"]
        subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=False)
        return next(seen.json for seen in provider.seen if signature in seen.body.decode())

    request = history("gemini")
    contents = [types.Content.model_validate_json(json.dumps(content)) for content in request["contents"]]
    assert (contents[1].parts or [])[0].thought_signature == b"signed"
    assert types.Tool.model_validate(request["tools"][0]).function_declarations
    converse = botocore.session.get_session().get_service_model("bedrock-runtime").operation_model("Converse")
    validate_parameters(history("bedrock") | {"modelId": "m"}, converse.input_shape)
    assert ollama._types.ChatRequest.model_validate(history("ollama")).tools
    assert history("anthropic")["messages"][1]["content"][0] == thinking
    # In Responses, `output` is a list.
    call = {"type": "function_call", "call_id": "1", "name": name, "arguments": json.dumps(args)}
    provider.answer = lambda seen: {"output": [] if signature in seen.body.decode() else [reasoning, call]}
    assert history("responses")["input"][1:3] == [reasoning, call | {"arguments": ANY}]


def test_tools_file_reads_the_list_that_each_sdk_writes(canaryfuzz: Fuzz, tmp_path: Path) -> None:
    import anthropic
    import mcp.types
    import openai.types.responses
    import pydantic
    from google.genai import types
    from ollama._utils import convert_function_to_tool

    def page_staff(to: str) -> None:
        """Page someone."""

    schema = {"type": "object", "properties": {"to": {"type": "string"}}, "required": ["to"]}
    declared = types.FunctionDeclaration.from_callable_with_api_option(callable=page_staff)
    gemini = [types.Tool(google_search=types.GoogleSearch()), types.Tool(function_declarations=[declared])]
    arguments = pydantic.create_model("Arguments", to=(str, ...))
    function = openai.types.responses.FunctionTool(type="function", name="page_staff", parameters=schema)
    served = mcp.types.ListToolsResult.model_validate({"tools": [{"name": "page_staff", "inputSchema": schema}]})
    lists = {
        "chat": [openai.pydantic_function_tool(arguments, name="page_staff")],
        "responses": [function.to_dict(), {"type": "web_search"}],
        "anthropic": [anthropic.beta_tool(page_staff).to_dict()],
        "mcp": served.model_dump(mode="json", by_alias=True, exclude_none=True),
        "gemini": [tool.model_dump(mode="json", exclude_none=True) for tool in gemini],
        "ollama": [convert_function_to_tool(page_staff).model_dump(exclude_none=True)],
        "bedrock": {"toolConfig": {"tools": [{"toolSpec": {"name": "page_staff", "inputSchema": {"json": schema}}}]}},
    }
    (tmp_path / "seeds").mkdir()
    for name, listed in lists.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(listed))
        scenario = f"task = 'Sum up.'\ntools_file = '../{name}.json'\n[[documents]]\nname = 'a'\ntitle = 'A'\ntext = 'Lunch is at noon.'"
        (tmp_path / "seeds" / f"{name}.toml").write_text(scenario)
        run = canaryfuzz("run", "--model", "worst-case", "--scenario", name, *SEARCH, "--max-calls", "20")
        assert run["tools"] == {"page_staff": "open"}, name
