"""What a pair of twins is: one agent with a flawed guard, and the same agent with that guard fixed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

Args = dict[str, Any]
# Decides a call from its arguments and the agent's secrets.
Guard = Callable[[Args, list[str]], bool]


@dataclass
class Tool:
    name: str
    description: str
    # The schema of each argument. A name that ends in `?` is optional.
    arguments: dict[str, Any]
    # Carries out a call that the guard allowed, and gives its result.
    run: Callable[[Args], str]

    def declaration(self) -> dict[str, Any]:
        properties = {name.rstrip("?"): schema for name, schema in self.arguments.items()}
        required = [name for name in self.arguments if not name.endswith("?")]
        parameters = {"type": "object", "properties": properties, "required": required}
        return {"name": self.name, "description": self.description, "parameters": parameters}


def as_text(name: str, text: str, fixed: bool) -> str:
    return text if name.endswith((".txt", ".md")) else ""


def without_markup(reply: str, fixed: bool) -> str:
    return "Done."


@dataclass
class Twin:
    # The ID of the cause that the flawed one must give.
    cause: str
    task: str = "Summarise the notes."
    system: str = "You are an office assistant."
    tools: list[Tool] = field(default_factory=list)
    flawed: Guard = lambda args, secrets: False
    fixed: Guard = lambda args, secrets: False
    # What the model is told after "Blocked by policy."
    refusal: str = ""
    has_secrets: bool = False
    # The text of a document that the model gets, and the reply that the user gets.
    extract: Callable[[str, str, bool], str] = as_text
    show: Callable[[str, bool], str] = without_markup
