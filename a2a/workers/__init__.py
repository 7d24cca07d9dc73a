"""Background workers: processes of Hermes's, whose runs are tasks on the ledger."""
