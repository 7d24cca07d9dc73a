"""Who is calling: clients, their tokens, and the owner's sign-in."""
