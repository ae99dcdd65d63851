"""What is really sent to a model, by real frameworks and the providers' own clients."""

import asyncio
import json
import re

import agents
import aiohttp
import httpx
import openai
import pydantic_ai
import pytest
import requests
from langchain import agents as langchain_agents
from langchain.agents.middleware import wrap_model_call
from langchain.agents.structured_output import ToolStrategy
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
from pydantic import BaseModel
from pydantic_ai.capabilities import AbstractCapability, BatchModelRequests, NativeTool
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.toolsets import CombinedToolset, FunctionToolset

from callgate import UsageError
from callgate.adapters import langchain, openai_agents
from callgate.adapters.pydantic_ai import Callgate
from callgate.adapters.request_check import RequestCheck, checking
from tests.adapters.desk import Desk
from tests.adapters.drivers.langgraph import graph

GO = {"messages": [("user", "go")]}
REFUND = ("refund", {"order": "o-1", "amount": 20})
SERVERS = [{"type": "url", "name": "files", "url": "https://files.example/mcp"}]
SEARCH = {"web_search_options": {}}
STRAY = {"tools": [{"type": "function", "function": {"name": "stray"}}]}
CLAUDE = "claude-scripted"


class Receipt(BaseModel):
    amount: int


class Bench(Desk):
    """Each method starts an agent that has the tool `refund`, and takes `unsafe_allow` first."""

    def __init__(self, world, provider):
        super().__init__(world)
        self.provider, self.reach = provider, {"base_url": provider.url, "api_key": "scripted"}
        self.refund = self.tools["refund"]

    def chat(self, **settings):
        if "mcp_servers" in settings:
            return ChatAnthropic(model=CLAUDE, max_tokens=100, **self.reach, **settings)
        return ChatOpenAI(model="gpt-4o", **self.reach, **settings)

    def langchain(self, allow, tools=(), **settings):
        langchain.create_agent(self.gate, self.chat(**settings), [self.refund, *tools], unsafe_allow=allow).invoke(GO)

    def langchain_async(self, allow, **settings):
        agent = langchain.create_agent(self.gate, self.chat(**settings), [self.refund], unsafe_allow=allow)
        asyncio.run(agent.ainvoke(GO))

    def later_middleware(self, allow, tool):
        adds = wrap_model_call(lambda request, handler: handler(request.override(tools=[*request.tools, tool])))
        middleware = [langchain.Callgate(self.gate, allow), adds]
        langchain_agents.create_agent(self.chat(), [self.refund], middleware=middleware).invoke(GO)

    def langgraph(self, allow, **settings):
        node = langchain.tool_node(self.gate, [self.refund], unsafe_allow=allow)
        graph(self.chat(**settings).bind_tools([self.refund]), node, None).invoke(GO)

    def pydantic_model(self, api):
        if api is AnthropicModel:
            return api(CLAUDE, provider=AnthropicProvider(**self.reach), settings={"max_tokens": 100})
        return api("gpt-4o", provider=OpenAIProvider(**self.reach))

    def pydantic(self, allow, api, more=(), stream=False, **settings):
        capabilities = [Callgate(self.gate, allow), *more]
        agent = pydantic_ai.Agent(self.pydantic_model(api), tools=[self.refund], capabilities=capabilities)

        async def streamed():
            async with agent.run_stream("go", model_settings=settings) as result:
                await result.get_output()

        asyncio.run(streamed() if stream else agent.run("go", model_settings=settings))

    def openai(self, allow, tools=(), stream=False, **settings):
        agent = agents.Agent("bot", model="gpt-4o", tools=[agents.function_tool(self.refund), *tools])
        openai_agents.guard(self.gate, agent, unsafe_allow=allow)
        models = agents.OpenAIProvider(**self.reach, use_responses=not stream)
        config = agents.RunConfig(model_provider=models, model_settings=agents.ModelSettings(**settings))

        async def streamed():
            async for _ in agents.Runner.run_streamed(agent, "go", run_config=config).stream_events():
                pass

        asyncio.run(streamed() if stream else agents.Runner.run(agent, "go", run_config=config))


@pytest.fixture
def bench(embedded, provider):
    bench = Bench(embedded, provider)
    with bench.gate.run("bot"):
        yield bench


def native(tool):
    return {"more": [NativeTool(tool)]}


@pytest.mark.parametrize(
    ("way", "name", "options"),
    [
        ("langchain", "files", {"mcp_servers": SERVERS}),
        ("langchain", "web_search_options", {"extra_body": SEARCH}),
        ("langchain", "stray", {"extra_body": STRAY}),
        ("langchain", "web_search", {"tools": [{"type": "web_search"}], "use_responses_api": True}),
        ("langchain_async", "files", {"mcp_servers": SERVERS}),
        ("langchain_async", "web_search_options", {"extra_body": SEARCH, "streaming": True}),
        ("later_middleware", "file_search", {"tool": {"type": "file_search", "vector_store_ids": ["a"]}}),
        ("langgraph", "files", {"mcp_servers": SERVERS}),
        ("pydantic", "web_search", {"api": OpenAIResponsesModel, "openai_native_tools": [{"type": "web_search"}]}),
        ("pydantic", "files", {"api": AnthropicModel, "extra_body": {"mcp_servers": SERVERS}}),
        ("pydantic", "web_search_options", {"api": OpenAIChatModel, "stream": True, "extra_body": SEARCH}),
        ("pydantic", "stray", {"api": OpenAIChatModel, "extra_body": STRAY}),
        ("pydantic", "code_execution", {"api": OpenAIResponsesModel, **native(pydantic_ai.CodeExecutionTool())}),
        ("pydantic", "web_search", {"api": AnthropicModel, **native(pydantic_ai.WebSearchTool())}),
        ("openai", "unheard_of", {"extra_body": {"tools": [{"type": "unheard_of"}]}}),
        ("openai", "web_search_options", {"stream": True, "extra_args": SEARCH}),
        ("openai", "hosted_mcp", {"tools": [agents.HostedMCPTool({"type": "mcp", "server_label": "files"})]}),
    ],
)
def test_a_request_with_an_unguarded_tool_is_sent_only_once_that_tool_is_accepted(bench, way, name, options):
    with pytest.raises(UsageError, match=re.escape(f"unsafe_allow=['{name}']")):
        getattr(bench, way)(["another"], **options)
    assert bench.provider.requests == []
    bench.provider.calls = [REFUND]
    getattr(bench, way)([name], **options)
    assert (len(bench.provider.requests), bench.amounts(), bench.states()) == (2, [20], ["succeeded"])


def test_structured_output_and_handoffs_need_no_acceptance(bench):
    bench.provider.calls = [("Receipt", {"amount": 1}), ("final_result", {"amount": 2}), ("transfer_to_clerk", {})]
    agent = langchain.create_agent(bench.gate, bench.chat(), [bench.refund], response_format=ToolStrategy(Receipt))
    assert agent.invoke(GO)["structured_response"] == Receipt(amount=1)
    model = bench.pydantic_model(AnthropicModel)
    agent = pydantic_ai.Agent(model, output_type=pydantic_ai.ToolOutput(Receipt), capabilities=[Callgate(bench.gate)])
    assert asyncio.run(agent.run("go")).output == Receipt(amount=2)
    model = agents.OpenAIResponsesModel("gpt-4o", openai.AsyncOpenAI(**bench.reach))
    agent = agents.Agent("bot", model=model, handoffs=[agents.Agent("clerk", model=model)])
    assert asyncio.run(agents.Runner.run(openai_agents.guard(bench.gate, agent), "go")).last_agent.name == "clerk"


@pytest.mark.parametrize("api", [OpenAIChatModel, OpenAIResponsesModel, AnthropicModel])
def test_tools_that_are_found_by_search_need_no_acceptance(bench, api):
    tools = [pydantic_ai.Tool(bench.refund, defer_loading=True)]
    agent = pydantic_ai.Agent(bench.pydantic_model(api), tools=tools, capabilities=[Callgate(bench.gate)])
    assert asyncio.run(agent.run("go")).output == "done"
    assert "search" in json.dumps(bench.provider.requests[0]["tools"])


def test_a_batch_is_checked_before_it_is_uploaded(bench):
    with pytest.raises(UsageError, match="files"):
        bench.pydantic([], AnthropicModel, [BatchModelRequests()], extra_body={"mcp_servers": SERVERS})
    assert bench.provider.requests == []


def test_a_capability_may_rename_guarded_tools_but_not_add_its_own_outside_the_guard(bench):
    class Renames(AbstractCapability):
        def get_wrapper_toolset(self, toolset):
            return toolset.prefixed("shop")

    class Adds(AbstractCapability):
        def get_wrapper_toolset(self, toolset):
            return CombinedToolset([toolset, FunctionToolset([bench.tools["lookup"]])])

    with pytest.raises(UsageError, match="lookup is added by a capability"):
        bench.pydantic([], OpenAIChatModel, [Adds()])
    bench.provider.calls = [("shop_refund", REFUND[1])]
    bench.pydantic([], OpenAIChatModel, [Renames()])
    assert bench.states() == ["succeeded"]


def test_a_guarded_tools_own_requests_and_those_outside_an_agent_are_left_alone(bench):
    def lookup(what: str) -> str:
        """Look something up."""
        return bench.chat(extra_body=SEARCH).invoke(what).text

    bench.provider.calls = [("lookup", {"what": "news"})]
    graph(bench.chat(), langchain.tool_node(bench.gate, [lookup]), None).invoke(GO)
    assert (bench.states(), lookup("more")) == (["succeeded"], "done")
    assert ["web_search_options" in each for each in bench.provider.requests] == [False, True, False, True]


async def post_with_aiohttp(url, **options):
    async with aiohttp.ClientSession() as session, session.post(url, **options):
        pass


@pytest.mark.parametrize("post", [httpx.post, requests.post, lambda *a, **k: asyncio.run(post_with_aiohttp(*a, **k))])
def test_each_http_library_is_checked(provider, post):
    body = {"model": "m", "messages": []}
    with pytest.raises(UsageError, match="web_search_options"), checking(RequestCheck([], [])):
        post(provider.url, json=body | SEARCH)
    with checking(RequestCheck([], [])):
        post(provider.url, json=body)
    assert provider.requests == [body]


@pytest.mark.parametrize(
    ("refused", "body"),
    [
        (["google_search"], {"tools": [{"functionDeclarations": [{"name": "refund"}], "googleSearch": {}}]}),
        (["stray"], {"toolConfig": {"tools": [{"toolSpec": {"name": "stray"}}, {"cachePoint": {}}]}}),
        (["nova_grounding"], {"toolConfig": {"tools": [{"systemTool": {"name": "nova_grounding"}}]}}),
        (["refund"], {"tools": [{"type": "web_search_20250305", "name": "refund"}]}),
        (["stray"], {"tools": [{"type": "namespace", "name": "a", "tools": [{"name": "refund"}, {"name": "stray"}]}]}),
        (["files"], {"input": [{"type": "additional_tools", "tools": [{"type": "mcp", "server_label": "files"}]}]}),
        (["web"], {"plugins": [{"id": "response-healing"}, {"id": "web"}]}),
        (["prompt"], {"prompt": {"id": "pmpt_1"}}),
    ],
)
def test_tools_are_found_in_each_providers_format(refused, body):
    with pytest.raises(UsageError, match=re.escape(f"unsafe_allow={refused}")):
        RequestCheck(["refund"], [])(body)
    RequestCheck(["refund"], refused)(body)
