"""Checks where URLs lead, without resolving any name.

`private_urls` is the default check, and `listed_hosts` checks an argument declared as a URL. Both use `hosts`.
"""
