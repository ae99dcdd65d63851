"""Assurance: an artifact for each finished run, computed from the ledger alone."""
