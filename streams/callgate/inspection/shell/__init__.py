"""Checks that a shell command runs only listed programs.

`scripts` parses bash into simple commands, and `programs` works out what each of those runs.
"""
