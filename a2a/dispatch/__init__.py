"""Moving tasks along: choosing which go, carrying them to Hermes, stopping them, and settling the unknown."""
