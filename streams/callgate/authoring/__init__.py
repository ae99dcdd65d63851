"""Tools for writing a policy: drafting one, testing one, and learning from a call that went wrong."""
