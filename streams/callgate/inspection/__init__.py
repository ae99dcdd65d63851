"""Parses and searches payloads for what a policy must know about them.

Every function here is pure, and is linear in its input or bounded by a stated size, because an attacker chooses the
input. Text that cannot be read is reported and never counts as clean. No message holds a credential. Parsers are
imported on first use, so a policy pays only for those that it needs.

`default_checks.screen` runs on every call's arguments, and returns `hits` for credentials, private URLs and callgate's
own files. The checks of declared types each take one string and return why it is refused, or None.

- `credentials` finds and masks secrets.
- `urls` and `paths` each hold a default check and the check of a declared type.
- `shell` and `sql` check commands and statements.
- `text_search` has the pattern matching and the walk over a payload's strings that they share.
"""
