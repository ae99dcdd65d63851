"""The gate, the correlator and assurance, as pure functions of the ledger."""
