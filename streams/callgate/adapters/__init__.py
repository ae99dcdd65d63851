"""Attach the guard to an agent framework. Each module imports its own framework, and no other."""
