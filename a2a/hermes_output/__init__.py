"""Reading what Hermes wrote."""
