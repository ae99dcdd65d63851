"""Checks file paths, without looking at the file system.

`own_files` is the default check for callgate's keys and state, and `roots` checks an argument declared as a path.
"""
