"""The boundary between AI agents and their tools."""
