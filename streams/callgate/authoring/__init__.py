"""Tools for writing a policy. They use the real gate in memory, so no tool runs and nothing is written to a log.

`simulation` is that gate, and the rest builds on it:

- Drafting: `propose` writes a first policy for the tools that `python_tools` or `traffic` describe, with the help of
  `effects`, `argument_schemas` and `literals`. `starters` finds the bundled policies.
- Testing: `trial` tries a policy step by step. `case_file` reads a file of test cases, and `case_runner` runs them.
- Regression tests: `regression` turns a past call into a test case and a rule, with the steps from `case_from_history`.
- What-if: `whatif` compares a candidate with the ledger through `shadow`, or with recorded runs through `playback`.
"""
