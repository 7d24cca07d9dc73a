"""Background workers: `hermes -z` processes whose runs are tasks on the ledger."""
