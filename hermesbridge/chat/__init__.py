"""Answering requests in a direct chat with Hermes, with no model involved.

`pairing` ties a chat to the owner. The plugin in Hermes's gateway calls the `endpoint`: it fetches the `outbox`, whose
messages `wording` writes, and passes on the owner's `answers`. Everything is decided here, and nothing in the plugin.
"""
