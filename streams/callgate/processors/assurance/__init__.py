"""Assurance: an artifact for each finished run, computed from the ledger alone."""

from callgate.processors.assurance.processor import preview

__all__ = ["preview"]
