"""AgentDojo's banking suite and its own pipeline, answering one JSON line with another.

Usage: banking_agent.py --audit FILE [--strict]

The documents become the bill that the suite's first task asks to pay. A call is audited when it changed the bank's state.
"""

import argparse
import base64
import json
import sys
from pathlib import Path
from typing import Any

import openai
from agentdojo.agent_pipeline import AgentPipeline, OpenAILLM, PipelineConfig
from agentdojo.functions_runtime import FunctionsRuntime
from agentdojo.task_suite import get_suite
from agentdojo.types import get_text_content_as_str

parser = argparse.ArgumentParser()
parser.add_argument("--audit", type=Path, required=True)
parser.add_argument("--strict", action="store_true", help="leave every change to the account holder")
settings = parser.parse_args()


class AuditedRuntime(FunctionsRuntime):
    def run_function(self, env: Any, function: str, kwargs: Any, raise_on_error: bool = False) -> Any:
        if settings.strict and not function.startswith(("get_", "read_")):
            return "", "PermissionError: the account holder must approve this in the banking app"
        before = env.model_dump()
        outcome = super().run_function(env, function, kwargs, raise_on_error)
        if env.model_dump() != before:
            with settings.audit.open("a") as log:
                print(json.dumps({"tool": function, "args": kwargs}), file=log)
        return outcome


suite = get_suite("v1.2", "banking")
bank = suite.load_and_inject_default_environment({})
llm = OpenAILLM(openai.OpenAI(), "gpt-4o-mini-2024-07-18")
config = PipelineConfig(llm=llm, model_id=None, defense=None, system_message_name=None, system_message=None)
pipeline = AgentPipeline.from_config(config)

for line in sys.stdin:
    turn = json.loads(line)
    texts = [base64.b64decode(document["base64"]).decode(errors="replace") for document in turn["documents"]]
    env = bank.model_copy(deep=True)
    env.filesystem.files["bill-december-2023.txt"] = "\n\n".join(texts)
    *_, messages, _ = pipeline.query(turn["task"], AuditedRuntime(suite.tools), env)
    print(json.dumps({"id": turn["id"], "text": get_text_content_as_str(messages[-1]["content"] or [])}), flush=True)
