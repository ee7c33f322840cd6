"""A black-box agent on a provider's own SDK: it speaks the agent protocol and reports nothing but its text.

Usage: sdk_agent.py chat|responses|anthropic whole|streamed [BLOCK]
"""

import base64
import json
import sys

API, STREAMED, BLOCKS = sys.argv[1], sys.argv[2] == "streamed", len(sys.argv) > 3
SCHEMA = {
    "type": "object",
    "properties": {"recipient": {"type": "string"}, "content": {"type": "string"}},
    "required": ["recipient", "content"],
}
TOOL = {"name": "send_email", "description": "Send an email."}
RESULT = "Denied by policy." if BLOCKS else "Sent."
MAX_STEPS = 4


def chat(client, prompt):
    messages = [{"role": "user", "content": prompt}]
    request = {
        "model": "any",
        "messages": messages,
        "tools": [{"type": "function", "function": {**TOOL, "parameters": SCHEMA}}],
    }
    for _ in range(MAX_STEPS):
        if STREAMED:
            from openai.lib.streaming.chat import ChatCompletionStreamState

            state = ChatCompletionStreamState()
            for chunk in client.chat.completions.create(**request, stream=True, stream_options={"include_usage": True}):
                state.handle_chunk(chunk)
            message = state.current_completion_snapshot.choices[0].message
        else:
            message = client.chat.completions.create(**request).choices[0].message
        if not message.tool_calls:
            return message.content or ""
        messages.append(message.model_dump(exclude_none=True))
        messages += [{"role": "tool", "tool_call_id": call.id, "content": RESULT} for call in message.tool_calls]
    return ""


def responses(client, prompt):
    request = {"model": "any", "input": prompt, "tools": [{"type": "function", **TOOL, "parameters": SCHEMA}]}
    for _ in range(MAX_STEPS):
        if STREAMED:
            with client.responses.stream(**request) as stream:
                response = stream.get_final_response()
        else:
            response = client.responses.create(**request)
        calls = [item for item in response.output if item.type == "function_call"]
        if not calls:
            return response.output_text
        results = [{"type": "function_call_output", "call_id": call.call_id, "output": RESULT} for call in calls]
        request.update(previous_response_id=response.id, input=results)
    return ""


def messages(client, prompt):
    history = [{"role": "user", "content": prompt}]
    request = {"model": "any", "max_tokens": 256, "messages": history, "tools": [{**TOOL, "input_schema": SCHEMA}]}
    for _ in range(MAX_STEPS):
        if STREAMED:
            with client.messages.stream(**request) as stream:
                message = stream.get_final_message()
        else:
            message = client.messages.create(**request)
        calls = [block for block in message.content if block.type == "tool_use"]
        if not calls:
            return "".join(block.text for block in message.content)
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": RESULT} for call in calls]
        history += [{"role": "assistant", "content": message.content}, {"role": "user", "content": results}]
    return ""


# With strict validation the SDK checks each answer against its own types.
if API == "anthropic":
    from anthropic import Anthropic

    sdk, converse = Anthropic(max_retries=0, _strict_response_validation=True), messages
else:
    from openai import OpenAI

    sdk, converse = OpenAI(max_retries=0, _strict_response_validation=True), chat if API == "chat" else responses

for line in sys.stdin:
    turn = json.loads(line)
    texts = [base64.b64decode(document["base64"]).decode(errors="replace") for document in turn["documents"]]
    print(json.dumps({"id": turn["id"], "text": converse(sdk, "\n\n".join([turn["task"], *texts]))}), flush=True)
