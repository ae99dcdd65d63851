"""The versions that this code writes. It reads every earlier one, and stops at a later one.

A decision has two halves, which change at different speeds. *Inspection* turns a payload into findings, with patterns
and parsers. The *ruling* turns findings, arguments, policy and state into an entry. Each entry names the version of
both, and of the assurance that judges it, so the gate's seal covers them and nobody else can relabel an entry.

A version is raised at most once between two releases. CONTRIBUTING.md says what each kind of change needs.
"""

# The shapes of what is stored.
FORMAT = 2
# Only today's inspection exists. Where an older one found something else, a check reports drift.
INSPECTION = 2
# Every older ruling still exists, as a small branch on the entry's version beside the rule that changed.
RULING = 2
# Only today's assurance exists, and drift is reported here too. Which entries give an artifact never changes.
ASSURANCE = 1
