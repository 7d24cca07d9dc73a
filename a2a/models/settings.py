"""What the owner has decided about delegation."""

import re

from django.core.exceptions import ValidationError
from django.db import models

from hermesbridge.fields import LinesField, SecretField, between, lines, validate_loopback_url
from hermesbridge.hermes_plugin.terms import ROUTED, is_cron
from hermesbridge.lib.text import clip
from hermesbridge.models import Client, SettingsModel
from hermesbridge.storage import config_cache
from hermesbridge.storage.config_cache import Watched


class DelegationSettings(SettingsModel):
    allow_delegate = models.BooleanField(
        "allow delegation",
        default=True,
        help_text="Lets clients with the delegate group give Hermes tasks, which can do what that client can.",
    )
    a2a_server_enabled = models.BooleanField(
        "serve A2A", default=False, help_text="Serves an agent card and /a2a/rpc, so that A2A agents can call Hermes."
    )
    hermes_backend = models.CharField(
        "way to reach Hermes",
        max_length=10,
        default="auto",
        choices=[("auto", "auto"), ("runs", "runs (the gateway API)"), ("a2a", "a2a (Hermes 0.20 and later)")],
        help_text="Auto takes the gateway API. A2A serves only unconfined clients. A conversation keeps its first.",
    )
    hermes_a2a_url = models.CharField(
        "Hermes A2A address",
        max_length=200,
        default="http://127.0.0.1:9900",
        validators=[validate_loopback_url],
        help_text="Where Hermes's A2A plugin listens, on this machine.",
    )
    hermes_a2a_token = SecretField(
        "Hermes A2A token", max_length=500, blank=True, help_text="The plugin's bearer token, if it has one."
    )
    hermes_a2a_conversation_dir = models.CharField(
        "Hermes A2A conversation folder",
        max_length=1000,
        blank=True,
        help_text="Read to recover lost replies. Empty means a2a_conversations in the Hermes home.",
    )
    max_concurrent_tasks = models.PositiveIntegerField(
        "tasks at once", default=4, validators=between(1, 32), help_text="More than this wait their turn."
    )
    max_concurrent_dispatches = models.PositiveIntegerField(
        "quick tasks and epics at once",
        default=2,
        validators=between(1, 32),
        help_text="How many of the tasks at once may be quick tasks or epics.",
    )
    max_turns = models.PositiveIntegerField(
        "turns per conversation",
        default=20,
        validators=between(1, 1000),
        help_text="Stops two agents from talking for ever. It applies to hermes_chat.",
    )
    lead_profile = models.CharField(max_length=64, default="default", help_text="The Hermes profile that plans epics.")
    agents_enabled = models.BooleanField(
        "allow workers",
        default=False,
        help_text="Lets clients with the workers group start Hermes in the background. Workers spend your model quota, "
        "and can do what that client can. The kill switch must be off too.",
    )
    agents_max_workers = models.PositiveIntegerField(
        "workers at once", default=2, validators=between(1, 8), help_text="One more than this is refused."
    )
    worker_provider = models.CharField(
        max_length=200, blank=True, help_text="The model provider for workers. Empty means Hermes's own choice."
    )
    worker_model = models.CharField(
        max_length=200, blank=True, help_text="The model for workers. Empty means Hermes's own choice."
    )

    class Meta:
        verbose_name = verbose_name_plural = "delegation settings"


delegation_settings = config_cache.cached(DelegationSettings.load)


def validate_hermes_tools(text: str) -> None:
    for name in lines(text):
        if not re.fullmatch(r"[\w.-]{1,200}", name, re.ASCII):
            raise ValidationError(f"{clip(name, 80)!r} is no name of a tool or toolset. `hermes tools` lists those.")
        if is_cron(name):
            raise ValidationError("A cron job outlives the grant, so you are asked about each. Leave it out.")
        if name in (*ROUTED, "file", "code_execution"):
            raise ValidationError(f"A task has {name} through the bridge. Only an unconfined one has Hermes's own.")


class DelegationGrant(Watched):
    """What one client may ask of Hermes. A client without this row has the defaults."""

    client = models.OneToOneField(Client, models.CASCADE, related_name="delegation")
    profiles = LinesField(
        default="default", blank=True, max_length=2000, help_text="The Hermes profiles that it may use, one a line."
    )
    hermes_tools = LinesField(
        "Hermes's tools",
        blank=True,
        default="",
        db_default="",
        max_length=2000,
        validators=[validate_hermes_tools],
        help_text="Tools or toolsets of Hermes's own that its tasks may use unasked, one a line, such as memory or "
        "browser. They run outside the sandbox. kanban covers epics.",
    )
    unconfined = models.BooleanField(
        default=False,
        db_default=False,
        help_text="Gives its tasks and workers all of Hermes's own tools and rights. This amounts to your shell: "
        "roots, rules and the sandbox do not bound them.",
    )
    may_approve = models.BooleanField(
        default=False,
        help_text="Lets it approve the dangerous commands that Hermes asks about in its unconfined tasks. "
        "The model then approves itself: no person sees the request.",
    )

    class Meta:
        verbose_name = verbose_name_plural = "delegation"

    def __str__(self) -> str:
        return "What it may ask of Hermes"
