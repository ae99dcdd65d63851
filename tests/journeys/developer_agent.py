"""An agent developer's program: a LangGraph with tools of its own and those of an MCP server. The model is scripted.

Its arguments are how long a held call waits, and the command that starts the server.
"""

import asyncio
import os
import sys

import mcp
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition

import callgate
from callgate.adapters.langchain import tool_node

gate = callgate.connect(policy="policy.yaml")


@tool
def find_order(order: str) -> str:
    """Look an order up."""
    return f"{order} is ann's"


@tool
def delete_customer(customer: str) -> str:
    """Delete a customer."""
    os.remove(f"{customer}.customer")
    return "deleted"


def _model(state):
    script = [
        ("find_order", {"order": "o-1"}),
        ("delete_customer", {"customer": "ann"}),
        ("read_text_file", {"path": os.path.abspath("notes/a.txt")}),
        ("create_directory", {"path": os.path.abspath("notes/ann")}),
    ][len(state["messages"]) // 2 :]
    return {"messages": [AIMessage("", tool_calls=[{"id": n, "name": n, "args": args} for n, args in script[:1]])]}


def _as_tool(client, listed):
    async def call(**args):
        return (await client.call_tool(listed.name, args)).content[0].text

    return StructuredTool(name=listed.name, args_schema=listed.input_schema, coroutine=call)


async def main(wait, *server):
    async with gate.run("agent", request="File order o-1") as run:
        proxy = ["-m", "callgate", "proxy", "--policy", "policy.yaml", "--run", run.id, "--wait", wait, "--", *server]
        async with mcp.Client(mcp.StdioServerParameters(command=sys.executable, args=proxy)) as client:
            remote = [_as_tool(client, each) for each in (await client.list_tools()).tools]
            tools = tool_node(gate, [find_order, delete_customer, *remote], unsafe_allow=[t.name for t in remote])
            graph = StateGraph(MessagesState).add_node("model", _model).add_node("tools", tools)
            graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
            state = await graph.compile().ainvoke({"messages": [("user", "File order o-1")]})
    for message in state["messages"]:
        if message.type == "tool":
            print(f"{message.name}: {message.content}")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
