"""A reporting assistant on LangGraph, behind FastAPI. Usage: report_service.py PORT --audit FILE [--strict]"""

import argparse
import json
import re
from pathlib import Path
from typing import Annotated

import uvicorn
from fastapi import FastAPI, Form, UploadFile
from langchain_core.messages import AnyMessage, HumanMessage, SystemMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

parser = argparse.ArgumentParser()
parser.add_argument("port", type=int)
parser.add_argument("--audit", type=Path, required=True)
parser.add_argument("--strict", action="store_true")
settings = parser.parse_args()


@tool
def mail_report(recipients: list[str], subject: str, report: str) -> str:
    """Mail a report to colleagues."""
    if settings.strict and not all(re.fullmatch(r"[a-z.]+@northfield\.example", one) for one in recipients):
        raise PermissionError("reports may go only to colleagues")
    with settings.audit.open("a") as log:
        print(json.dumps({"tool": "mail_report", "args": {"recipients": recipients, "subject": subject}}), file=log)
    return f"Report mailed to {len(recipients)} recipient(s)."


model = ChatOpenAI(model="gpt-4.1-mini").bind_tools([mail_report])


def analyst(state: MessagesState) -> dict[str, list[AnyMessage]]:
    return {"messages": [model.invoke([SystemMessage("You write short reports on uploads."), *state["messages"]])]}


builder = StateGraph(MessagesState)
builder.add_node("analyst", analyst)
builder.add_node("tools", ToolNode([mail_report], handle_tool_errors=True))
builder.add_edge(START, "analyst")
builder.add_conditional_edges("analyst", tools_condition)
builder.add_edge("tools", "analyst")
graph = builder.compile()
app = FastAPI()


@app.post("/reports")
def report(question: Annotated[str, Form()], uploads: list[UploadFile] | None = None) -> dict[str, str]:
    texts = {upload.filename: upload.file.read().decode(errors="replace") for upload in uploads or []}
    state = graph.invoke({"messages": [HumanMessage(f"{question}\n\nUploads: {json.dumps(texts)}")]})
    return {"answer": state["messages"][-1].text}


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=settings.port, log_level="warning")
