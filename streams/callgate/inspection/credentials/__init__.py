"""Finds credentials, so that a call that holds one is refused and a result that holds one is masked.

- `in_payloads` searches JSON, `in_names` an event's public fields, and `in_text` plain text for both of them.
- `token_formats` lists the tokens that their spelling gives away. Add a vendor's format there.
- `assignments` finds values that are given to a secret's name, and `heuristics` and `passwords` judge them.
- `signed_links` exempts signed URLs and page tokens.
- `returned_masks` finds a mask that a model sends back as if it were the value.
"""
