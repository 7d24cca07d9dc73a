"""The one queue of commands that wait for the owner, whichever app would run them."""
