"""An agent that never holds the carrier's key: it submits a call, and an executor's process runs it.

Run it with `python examples/executor.py`. It keeps its state in a temporary folder.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import callgate
from callgate.client.executor import outcome

POLICY = """
version: 1
name: shipping
principals:
  shop-bot: [agent]
  warehouse: [shipper]
tools:
  ship: {effect: write, args: {order: string, parcels: integer}, executor: shipper}
rules:
  - {allow: [ship], roles: [agent], when: args.parcels <= 5}
"""

gate = callgate.connect()


@gate.tool
def ship(order: str, parcels: int) -> dict[str, str]:
    """This body runs only in the executor's process."""
    print(f"executor: shipping {parcels} parcels for {order} from account {os.environ['CARRIER_ACCOUNT']}", flush=True)
    return {"order": order, "reference": callgate.current_call().key}


def agent(own_gate: callgate.Gate) -> None:
    with own_gate.run("shop-bot", request="Ship order 17") as run:
        call = run.submit("ship", {"order": "o-17", "parcels": 2})
        print("agent: 2 parcels:", outcome(run, call), flush=True)
        try:
            run.submit("ship", {"order": "o-17", "parcels": 200})
        except callgate.NotPermitted as refusal:
            print("agent: 200 parcels:", refusal, flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        policy, state = Path(folder, "policy.yaml"), Path(folder, "state")
        policy.write_text(POLICY)
        with callgate.connect(policy=policy, directory=state) as own_gate:
            own_gate.principal("shop-bot")  # first use creates the deployment
            command = [sys.executable, "-m", "callgate", "execute", __file__, "--as", "warehouse"]
            environment = {"CALLGATE_DIR": str(state), "CALLGATE_CREDENTIALS": "", "CARRIER_ACCOUNT": "demo"}
            with subprocess.Popen(command, env=os.environ | environment) as executor:
                try:
                    agent(own_gate)
                finally:
                    executor.terminate()


if __name__ == "__main__":
    main()
