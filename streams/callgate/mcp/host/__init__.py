"""What the proxies and hooks of one MCP host, such as Claude Code, have in common.

The host starts each of them as a separate process, but one model sees all their results, so they must act in one run.
`setup` opens the deployment, `run` finds that run, and `process` identifies the host and ends the run when it exits.
"""
