"""The loops that drive the pure processors over a log."""
