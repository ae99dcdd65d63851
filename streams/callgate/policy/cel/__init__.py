"""The CEL expressions in policies and contracts.

The CEL engine parses and runs them. This package checks their types when a policy loads, and bounds their cost by a
count of work and never by time, so that a replay gets the same answer. Other packages use `expression.Expression`.

- `syntax` reads the engine's parse tree, through the classes generated from `parsed.proto`.
- `shapes` describes static types, and `lowering` checks a tree against them and rewrites it for the engine.
- `cost` bounds the work of an evaluation.
- `functions` implements the helpers that conditions may call, and `engine` declares them.
"""
