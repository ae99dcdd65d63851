"""Reading the ledger back: look, replay, export and verify."""
