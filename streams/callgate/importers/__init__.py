"""Runs that were recorded by other runtimes, in one neutral form."""
