"""The Molecule endpoints and the outbox of replies."""
