"""The policy language: load it, check it, and judge one call or result with it."""
