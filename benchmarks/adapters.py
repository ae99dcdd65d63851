"""What each adapter adds to a tool call, beyond the guard itself: `python -m benchmarks.adapters [--quick]`.

A scripted agent makes one call, with and without the adapter, in turn. The unadapted agent's tool calls `run.guard`
itself, so both pay for the same two commits on the embedded log. The figure is the median difference in CPU time.
"""

import asyncio
import importlib
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import callgate
from benchmarks.harness import figure, main
from tests.adapters.scene import POLICY

ROOT = Path(__file__).parents[1]
TURNS = [[["c1", "lookup", {"what": "x"}]]]


def pydantic_ai(driver, run, tool):
    agent = driver.Agent(driver.scripted(TURNS, []), tools=[tool], capabilities=[driver.Callgate(run)] if run else [])
    return lambda: asyncio.run(agent.run("go"))


def langchain(driver, run, tool):
    from langchain.agents import create_agent

    model = driver.scripted(TURNS, [])
    agent = driver.create_agent(run, model, [tool]) if run else create_agent(model, [tool])
    return lambda: agent.invoke({"messages": [("user", "go")]})


def openai_agents(driver, run, tool):
    agent = driver.Agent("bot", model=driver.scripted(TURNS, []), tools=[driver.function_tool(tool)])
    agent = driver.guard(run, agent) if run else agent
    return lambda: asyncio.run(driver.Runner.run(agent, "go"))


def crewai(driver, run, tool):
    model = driver.scripted(TURNS, [], native=True)
    agent = driver.Agent(role="bot", goal="help", backstory="none", llm=model, tools=[driver.tool(tool)])
    crew = driver.Crew(agents=[agent], tasks=[driver.Task(description="go", expected_output="done", agent=agent)])
    return (driver.guard(run, crew) if run else crew).kickoff


BUILDERS = {build.__name__: build for build in (pydantic_ai, langchain, openai_agents, crewai)}


def added(name: str, rounds: int) -> float:
    """In milliseconds."""
    logging.disable(logging.WARNING)  # CrewAI warns of the scripted model on every turn
    driver, effects = importlib.import_module(f"tests.adapters.drivers.{name}"), []

    def once(run: callgate.Run, adapted: bool) -> float:
        def lookup(what: str) -> None:
            """Look something up."""
            return effects.append(what) if adapted else run.guard("lookup", {"what": what}, effects.append)

        play = BUILDERS[name](driver, run if adapted else None, lookup)
        began = time.process_time()
        play()
        return time.process_time() - began

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "policy.yaml").write_text(POLICY)
        gate = callgate.connect(policy=f"{folder}/policy.yaml", directory=f"{folder}/state")
        with gate, gate.run("bot") as run:
            differences = [once(run, True) - once(run, False) for _ in range(rounds)]
    assert len(effects) == 2 * rounds
    return statistics.median(differences) * 1e3


def measure(quick: bool) -> list[dict]:
    """Each framework gets a process of its own, and CrewAI its environment if that is installed."""
    from tests.support.programs import TOOLS

    rows, env = [], os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT / "streams"), str(ROOT)])}
    for name in BUILDERS:
        python = TOOLS / "crewai/bin/python" if name == "crewai" else Path(sys.executable)
        if not python.exists():
            print(f"{name} is not measured: .ci/run installs it", file=sys.stderr)
            continue
        code = f"from benchmarks.adapters import added; print(added({name!r}, {25 if quick else 300}))"
        ours = float(subprocess.check_output([python, "-c", code], env=env, text=True).split()[-1])
        what = f"{name} adapter, CPU added to a one-call agent run"
        rows.append(figure(what, ours, "ms"))
    return rows


if __name__ == "__main__":
    main(measure)
