"""What A2A needs beside the ledger, when the bridge serves it and when it calls it."""

from django.db import models

from a2a.models.ledger import Conversation, Task


class ChainLink(models.Model):
    """A task's place in a chain: the turns that an A2A caller sees as one task."""

    task = models.OneToOneField(Task, models.CASCADE, primary_key=True, related_name="chain_link")
    chain_id = models.CharField(max_length=40, db_index=True, help_text="The id of the chain's first task.")
    latest = models.BooleanField(default=True, help_text="The chain's state is this task's.")
    withdrawn = models.BooleanField(default=False, help_text="The caller cancelled instead of answering its question.")

    class Meta:
        indexes = [
            models.Index(fields=["task"], condition=models.Q(latest=False), name="link_superseded"),
            models.Index(fields=["task"], condition=models.Q(withdrawn=True), name="link_withdrawn"),
        ]

    def __str__(self) -> str:
        return self.chain_id


class ContextRestart(models.Model):
    """The point from which a conversation goes on in a new context of Hermes's A2A plugin."""

    conversation = models.ForeignKey(Conversation, models.CASCADE, related_name="context_restarts")
    first_task = models.BigIntegerField(help_text="A task's row number. It outlives the task.")

    def __str__(self) -> str:
        return f"From task {self.first_task}"
