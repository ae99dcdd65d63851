"""The `callgate` command.

`main` is the entry point, and each other module holds one group of commands, apart from the shared `options` and
`output`. A command parses options and prints results; the work is done by the other packages, which it imports only
when it runs. Its docstring is its `--help`. Text from agents and tools is printed only through `output`, which escapes
it.
"""
