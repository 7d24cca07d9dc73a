"""The owner's site: the admin's front page and what it shows."""
