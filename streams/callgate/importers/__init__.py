"""Reads runs that other runtimes recorded, so that they can be judged or tried against a policy.

A part of a file that is not understood is reported with its line and is never dropped silently, since it may hold a
call.

`formats` is the entry point, and picks one of the readers `chat`, `otel` and `trueforge`. They take JSON values from
`json_files` and build the neutral form in `model`. `assure` judges a recording against a contract.
"""
