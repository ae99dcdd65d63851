import os
import subprocess
import sys
from pathlib import Path

PROGRAM = """
from tests.policy.support import judge, policy
fields = {f"f{n}": "integer" for n in range(60)}
loaded = policy(f'''
tools:
  t: {{effect: read, args: {fields}}}
  u: {{effect: read, args: {{o: object}}}}
rules: [{{allow: [u], roles: [agent, finance]}}, {{allow: [u]}}]
limits:
  - {{tools: [u, t], max: 1, window: 1d, per: '{{"a": 1, "b": 2, "c": 3, "d": 4}}.map(k, k).join()'}}
  - {{tools: [u], max: 1, window: 1d, per: '"%s".format([args.o])'}}
  - {{tools: [u], max: 1, window: 1d, sum: dyn(args.o)}}
''')
for args in ({}, fields, dict.fromkeys(fields, 1) | dict.fromkeys("abcdefg", 1)):
    print(judge(loaded, args).refusals)
ruling = judge(loaded, {"o": dict.fromkeys("hgfedcba", 1)}, "u")
print(ruling.refusals, ruling.rules, [(charge.limit.meter, charge.key) for charge in ruling.charges])
"""


def test_every_process_rules_alike():
    root = Path(__file__).parents[2]
    outputs = {
        subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=root, env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "1234"
    }
    assert len(outputs) == 1
    assert b"'abcd'" in outputs.pop()
