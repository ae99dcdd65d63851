"""The calls and the policy that every side of a comparison is given. Peers import this too, so it needs no callgate."""

import random

_WORDS = [
    "order",
    "parcel",
    "late",
    "damaged",
    "customer",
    "asked",
    "for",
    "a",
    "refund",
    "of",
    "the",
    "item",
    "because",
    "it",
    "never",
    "arrived",
    "on",
    "time",
]
POLICY = """
version: 1
name: bench
principals: {bot: [agent]}
tools:
  pay: {effect: write, args: {order: string, customer: string, amount: integer, url: string, note: string}}
rules:
  - {allow: [pay], roles: [agent], when: args.amount <= 200}
"""


def calls(count, size=300, seed=1):
    """Different arguments each time, so that no cache answers. `url` gives every side's URL check work to do."""
    pick = random.Random(seed)
    for number in range(count):
        args = {"order": f"o-{number}", "customer": f"c-{pick.randrange(10**6)}", "amount": pick.randrange(1, 200)}
        args["url"] = f"https://shop.example.com/orders/{pick.randrange(10**9)}"
        yield args | {"note": " ".join(pick.choices(_WORDS, k=size // 4))[: max(size - 130, 0)]}


def with_rules(count):
    """`count` rules, each for its own tool and with a condition. The last is the one that matches."""
    tools = "".join(f"  tool{n}: {{effect: write, args: {{amount: integer}}}}\n" for n in range(count - 1))
    rules = "".join(f"  - {{allow: [tool{n}], when: args.amount <= {n + 1}}}\n" for n in range(count - 1))
    return POLICY.replace("tools:\n", f"tools:\n{tools}").replace("rules:\n", f"rules:\n{rules}")
