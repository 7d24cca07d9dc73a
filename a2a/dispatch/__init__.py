"""Moving the ledger's tasks along. `dispatcher` sends each to Hermes; the rest steer, stop, sum up and recover it."""
