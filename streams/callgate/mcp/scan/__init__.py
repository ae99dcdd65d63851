"""Inspects the configuration files of MCP clients and, on request, the tools of their servers.

A scan runs and fetches nothing unless it is asked for tools, and its report never holds a credential.

`configs` finds the servers in a file that `jsonc` has read. `servers` applies the rules of `findings` to each, with the
help of `commands`, `packages` and `secrets`. `fetch_tools` asks a server for its tools, and `definitions` inspects
them.
"""

from collections.abc import Collection, Sequence
from pathlib import Path

from callgate.errors import UsageError
from callgate.mcp.scan.configs import read_servers, usual_files
from callgate.mcp.scan.findings import ScanFinding, ScanReport
from callgate.mcp.scan.servers import inspect

__all__ = ["ScanFinding", "ScanReport", "scan", "usual_files"]


def scan(files: Sequence[Path], tools: bool = False, proxies: Collection[str] = ()) -> ScanReport:
    """Nothing is run or fetched unless `tools` is set. `proxies` are the URLs at which `callgate proxy` listens."""
    report = ScanReport()
    for file in dict.fromkeys(files):
        try:
            servers, unread = read_servers(file)
        except UsageError as error:
            report.errors.append(str(error))
            continue
        report.errors += map(str, unread)
        if unread and not servers:
            continue
        report.files.append(str(file))
        report.servers += len(servers)
        found = (finding for server in servers for finding in inspect(server, tools, proxies))
        report.findings += sorted(dict.fromkeys(found), key=lambda finding: finding.line)
    return report
