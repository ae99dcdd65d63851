"""Checks that SQL is one statement and, where that is required, that it only reads.

Start at `statements`. `functions` and its TOML file say which functions only compute, `nesting` bounds the depth before
parsing, and `respelling` rewrites valid forms that the parser does not know.
"""
