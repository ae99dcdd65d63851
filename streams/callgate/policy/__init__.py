"""The policy language: loading a policy, and judging calls and results with it.

`load.load` turns a policy's text into a `Policy`, or reports every problem with its line. The gate then asks
`Policy.judge` about each call and `Policy.review` about each result. A policy keeps no state, does no I/O and reads no
clock. Its answers are hashed into the ledger, so they must be the same in every process. A condition that cannot be
evaluated refuses the call.

- `policy` judges, and `rulings` defines what goes in and comes out. Start with these.
- `policy_file` and `contract_file` define the keys that people write. `yamlfile`, `lookalikes` and `validation` read
  such files and report their problems.
- `load` and `compiler` check and compile a policy into `tools`, `rules`, `limits`, `facts` and `resources`.
- `schemas`, `shorthand` and `declared_types` handle the types of arguments and results.
- `screening` applies a policy's exceptions to what inspection found.
- `contracts` loads a contract, and `contract_bindings` chooses the one for a run.
- `cel` checks and evaluates expressions.
- `error_results` recognises a result that reports a failure, and `messages` quotes values in messages.
"""
