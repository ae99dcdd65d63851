"""A guarded LangGraph agent: one call is blocked, one runs, and one waits for a person. Needs the `langchain` extra.

The model is scripted, so this runs with no key. Put your own model in its place.
"""

import tempfile
from pathlib import Path

from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

import callgate
from callgate.adapters.langchain import create_agent

POLICY = """
version: 1
name: support-desk
principals: {support-bot: [agent], dana: [finance]}
tools:
  refund: {effect: write, args: {order: string, amount: integer}}
rules:
  - allow: [refund]
    roles: [agent]
    when: args.amount > 0 && args.amount <= 1000
  - approve: [refund]
    when: args.amount > 200
    by: finance
"""


def refund(order: str, amount: int) -> str:
    """Refund an order."""
    return f"refunded {amount} on {order}"


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, *_, **__):
        return self


def asks_for(amount: int) -> AIMessage:
    return AIMessage(
        "", tool_calls=[{"id": f"c{amount}", "name": "refund", "args": {"order": "o-17", "amount": amount}}]
    )


def main(gate: callgate.Gate) -> None:
    model = ScriptedModel(messages=iter([asks_for(5000), asks_for(20), asks_for(500), AIMessage("Done.")]))
    agent = create_agent(gate, model, [refund], checkpointer=InMemorySaver())

    request = "Refund order o-17"
    with gate.run("support-bot", request=request) as run:
        thread = {"configurable": {"thread_id": run.id}}
        agent.invoke({"messages": [("user", request)]}, thread)

    # A person would do this with `callgate approvals`, or in the console.
    dana = gate.approver("dana")
    for held in dana.pending():
        print("waiting for dana:", held.tool, held.args.decode())
        dana.approve(held)

    # With a checkpointer on disk, this can be another process on another day.
    with gate.run("support-bot", id=run.id):
        state = agent.invoke(None, thread)
    for message in state["messages"]:
        if isinstance(message, ToolMessage):
            print("the model saw:", message.content)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        policy = Path(folder, "policy.yaml")
        policy.write_text(POLICY)
        with callgate.connect(policy=policy, directory=Path(folder, "state")) as gate:
            main(gate)
