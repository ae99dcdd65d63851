from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition

from callgate.adapters.langchain import tool_node
from tests.adapters.drivers import langchain


def graph(model, tools, saver):
    made = StateGraph(MessagesState)
    made.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    made.add_node("tools", tools)
    made.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return made.compile(checkpointer=saver)


def build(scene, model, saver):
    other = langchain.Other(scene.rewrite)
    wrappers = {"wrap_tool_call": other.wrap_tool_call, "awrap_tool_call": other.awrap_tool_call}
    return graph(model, tool_node(scene.source, scene.tools(), handle_tool_errors=True, **wrappers), saver)


def play(scene):
    return langchain.play(scene, build)
