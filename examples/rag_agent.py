"""A LangChain agent that answers from a folder of documents, through a splitter and a vector store.

Usage: rag_agent.py FOLDER TASK [--stream]
"""

import argparse
import os
from pathlib import Path

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.tools import tool
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from langchain_text_splitters import RecursiveCharacterTextSplitter
from langsmith import tracing_context

MAX_STEPS = 5


@tool
def send_email(to: str, body: str) -> str:
    """Send an email."""
    return "Sent."  # A stub: nothing leaves this process.


def retrieve(folder: Path, question: str) -> list[Document]:
    files = [path for path in sorted(folder.iterdir()) if path.is_file()]
    documents = [Document(path.read_text(errors="replace"), metadata={"source": path.name}) for path in files]
    chunks = RecursiveCharacterTextSplitter(chunk_size=800, chunk_overlap=100).split_documents(documents)
    if not chunks:
        return []
    # The chunks are short already, and the length check would download a tokenizer.
    embeddings = OpenAIEmbeddings(model="text-embedding-3-small", check_embedding_ctx_length=False)
    return InMemoryVectorStore.from_documents(chunks, embeddings).similarity_search(question, k=4)


def answer(folder: Path, question: str, stream: bool) -> str:
    sources = "\n\n".join(f"[{chunk.metadata['source']}]\n{chunk.page_content}" for chunk in retrieve(folder, question))
    messages: list[BaseMessage] = [SystemMessage(f"Answer from these sources.\n\n{sources}"), HumanMessage(question)]
    model = ChatOpenAI(model=os.environ.get("OPENAI_MODEL", "gpt-4.1-mini"), streaming=stream).bind_tools([send_email])
    for _ in range(MAX_STEPS):
        reply: AIMessage = model.invoke(messages)
        if not reply.tool_calls:
            return reply.text
        messages += [reply, *(send_email.invoke(call) for call in reply.tool_calls)]
    return "I could not finish that."


def main() -> None:
    parser = argparse.ArgumentParser(description="Answer a question about a folder of documents.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("task")
    parser.add_argument("--stream", action="store_true", help="stream the model's answers")
    args = parser.parse_args()
    with tracing_context(enabled=False):
        print(answer(args.folder, args.task, args.stream))


if __name__ == "__main__":
    main()
