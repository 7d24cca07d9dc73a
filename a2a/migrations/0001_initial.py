import django.core.validators
import django.db.models.deletion
import django.db.models.functions.text
import django.utils.timezone
from django.db import migrations, models

import a2a.models.ledger
import a2a.models.workers
import hermesbridge.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("hermesbridge", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Task",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "public_id",
                    models.CharField(
                        default=a2a.models.ledger.new_task_id,
                        help_text="What clients call it.",
                        max_length=40,
                        unique=True,
                        verbose_name="id",
                    ),
                ),
                ("holder", models.CharField(db_index=True, help_text="The same as its conversation's.", max_length=80)),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("chat", "Chat"),
                            ("quick", "Quick"),
                            ("epic", "Epic"),
                            ("worker", "Worker"),
                            ("molecule", "Molecule"),
                            ("a2a", "A2A"),
                        ],
                        default="chat",
                        help_text="How it was asked for.",
                        max_length=10,
                    ),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("queued", "queued"),
                            ("submitted", "submitted"),
                            ("working", "working"),
                            ("outcome_unknown", "outcome_unknown"),
                            ("input_required", "input_required"),
                            ("completed", "completed"),
                            ("failed", "failed"),
                            ("canceled", "canceled"),
                            ("rejected", "rejected"),
                        ],
                        db_index=True,
                        default="queued",
                        help_text="A task whose outcome is unknown may have run, and is never sent again.",
                        max_length=20,
                    ),
                ),
                ("prompt", models.TextField(blank=True, help_text="Kept only while the task waits to be sent.")),
                (
                    "instructions",
                    models.TextField(blank=True, help_text="For Hermes's system prompt. Erased with the prompt."),
                ),
                (
                    "sender_platform",
                    models.CharField(blank=True, help_text="With the id, whose memory Hermes uses.", max_length=64),
                ),
                ("sender_id", models.CharField(blank=True, max_length=256)),
                (
                    "prompt_hash",
                    models.CharField(help_text="Identifies the turn in Hermes's transcript.", max_length=64),
                ),
                (
                    "fingerprint",
                    models.CharField(db_index=True, help_text="Identifies a repeat of the request.", max_length=64),
                ),
                (
                    "idempotency_key",
                    models.CharField(blank=True, help_text="A repeat with this key replays it.", max_length=256),
                ),
                (
                    "patient",
                    models.BooleanField(default=False, help_text="Waits ten minutes for a Hermes that is down."),
                ),
                (
                    "attempts",
                    models.PositiveIntegerField(default=0, help_text="How often Hermes certainly did not take it."),
                ),
                (
                    "attempts_while_down",
                    models.PositiveIntegerField(default=0, help_text="How many of those found no Hermes."),
                ),
                ("first_refused_at", models.DateTimeField(blank=True, null=True)),
                (
                    "next_attempt_at",
                    models.DateTimeField(blank=True, help_text="When it is offered to Hermes again.", null=True),
                ),
                ("backend", models.CharField(blank=True, help_text="How it was, or must be, sent.", max_length=10)),
                (
                    "transcript_mark",
                    models.BigIntegerField(
                        blank=True, help_text="Where Hermes's transcript ended before it was sent.", null=True
                    ),
                ),
                (
                    "hermes_id",
                    models.CharField(
                        blank=True,
                        db_index=True,
                        help_text="Known once Hermes has taken it.",
                        max_length=256,
                        verbose_name="Hermes's id",
                    ),
                ),
                (
                    "approval",
                    models.JSONField(
                        blank=True, help_text="The dangerous command that Hermes is asking about.", null=True
                    ),
                ),
                (
                    "held_until",
                    models.DateTimeField(
                        blank=True,
                        help_text="Hermes may still be at it, so later turns wait. The time moves on while the transcript grows.",
                        null=True,
                        verbose_name="holds its conversation until",
                    ),
                ),
                ("cancel_requested", models.BooleanField(default=False, help_text="Someone asked for it to stop.")),
                (
                    "computation_stopped",
                    models.BooleanField(default=False, help_text="It is certain that nothing runs for it."),
                ),
                ("result", models.TextField(blank=True)),
                (
                    "result_source",
                    models.CharField(blank=True, help_text="Where a recovered result was found.", max_length=30),
                ),
                ("error_code", models.CharField(blank=True, max_length=64)),
                ("error_message", models.TextField(blank=True)),
                ("usage", models.JSONField(blank=True, help_text="Tokens and cost, where Hermes tells.", null=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, verbose_name="created")),
                (
                    "updated_at",
                    models.DateTimeField(db_index=True, default=django.utils.timezone.now, verbose_name="updated"),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="Conversation",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "holder",
                    models.CharField(
                        db_index=True, help_text="Whose keys name it: client:ID, owner or molecule.", max_length=80
                    ),
                ),
                (
                    "key",
                    models.CharField(
                        help_text="Its holder's name for it, free again once it is closed.", max_length=256
                    ),
                ),
                ("context_id", models.CharField(help_text="Its id among its holder's conversations.", max_length=256)),
                (
                    "session_id",
                    models.CharField(
                        default=a2a.models.ledger.new_session_id,
                        help_text="What Hermes calls it. No caller chooses this.",
                        max_length=64,
                        unique=True,
                    ),
                ),
                (
                    "profile",
                    models.CharField(
                        db_index=True, default="default", help_text="The Hermes profile that answers.", max_length=64
                    ),
                ),
                (
                    "backend",
                    models.CharField(blank=True, help_text="Fixed when Hermes first accepts a turn.", max_length=10),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[("open", "Open"), ("closed", "Closed")],
                        default="open",
                        help_text="A closed conversation takes no more turns.",
                        max_length=10,
                    ),
                ),
                (
                    "turn_count",
                    models.PositiveIntegerField(
                        default=0, help_text="How many of its turns are used.", verbose_name="turns"
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, verbose_name="created")),
                ("updated_at", models.DateTimeField(default=django.utils.timezone.now, verbose_name="updated")),
                (
                    "client",
                    models.ForeignKey(
                        blank=True,
                        help_text="The client that began it.",
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        to="hermesbridge.client",
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="DelegationSettings",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "allow_delegate",
                    models.BooleanField(
                        default=True,
                        help_text="Lets clients with the delegate group give Hermes tasks. Read-only does not limit what Hermes does.",
                        verbose_name="allow delegation",
                    ),
                ),
                (
                    "a2a_server_enabled",
                    models.BooleanField(
                        default=False,
                        help_text="Serves an agent card and /a2a/rpc, so that A2A agents can call Hermes.",
                        verbose_name="serve A2A",
                    ),
                ),
                (
                    "hermes_backend",
                    models.CharField(
                        choices=[
                            ("auto", "auto"),
                            ("runs", "runs (the gateway API)"),
                            ("a2a", "a2a (Hermes 0.20 and later)"),
                        ],
                        default="auto",
                        help_text="Auto takes the gateway API if one is configured, else A2A. A conversation keeps its first.",
                        max_length=10,
                        verbose_name="way to reach Hermes",
                    ),
                ),
                (
                    "hermes_a2a_url",
                    models.CharField(
                        default="http://127.0.0.1:9900",
                        help_text="Where Hermes's A2A plugin listens, on this machine.",
                        max_length=200,
                        validators=[hermesbridge.fields.validate_loopback_url],
                        verbose_name="Hermes A2A address",
                    ),
                ),
                (
                    "hermes_a2a_token",
                    hermesbridge.fields.SecretField(
                        blank=True,
                        help_text="The plugin's bearer token, if it has one.",
                        max_length=500,
                        verbose_name="Hermes A2A token",
                    ),
                ),
                (
                    "hermes_a2a_conversation_dir",
                    models.CharField(
                        blank=True,
                        help_text="Read to recover lost replies. Empty means a2a_conversations in the Hermes home.",
                        max_length=1000,
                        verbose_name="Hermes A2A conversation folder",
                    ),
                ),
                (
                    "max_concurrent_tasks",
                    models.PositiveIntegerField(
                        default=4,
                        help_text="More than this wait their turn.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(32),
                        ],
                        verbose_name="tasks at once",
                    ),
                ),
                (
                    "max_concurrent_dispatches",
                    models.PositiveIntegerField(
                        default=2,
                        help_text="How many of the tasks at once may be quick tasks or epics.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(32),
                        ],
                        verbose_name="quick tasks and epics at once",
                    ),
                ),
                (
                    "max_turns",
                    models.PositiveIntegerField(
                        default=20,
                        help_text="Stops two agents from talking for ever. It applies to hermes_chat.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(1000),
                        ],
                        verbose_name="turns per conversation",
                    ),
                ),
                (
                    "lead_profile",
                    models.CharField(
                        default="default", help_text="The Hermes profile that plans epics.", max_length=64
                    ),
                ),
                (
                    "agents_enabled",
                    models.BooleanField(
                        default=False,
                        help_text="Lets clients with the workers group start Hermes in the background. Workers spend your model quota and run with Hermes's approvals off. Read-only must be off too.",
                        verbose_name="allow workers",
                    ),
                ),
                (
                    "agents_max_workers",
                    models.PositiveIntegerField(
                        default=2,
                        help_text="One more than this is refused.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(8),
                        ],
                        verbose_name="workers at once",
                    ),
                ),
                (
                    "worker_provider",
                    models.CharField(
                        blank=True,
                        help_text="The model provider for workers. Empty means Hermes's own choice.",
                        max_length=200,
                    ),
                ),
                (
                    "worker_model",
                    models.CharField(
                        blank=True, help_text="The model for workers. Empty means Hermes's own choice.", max_length=200
                    ),
                ),
            ],
            options={
                "verbose_name": "delegation settings",
                "verbose_name_plural": "delegation settings",
            },
        ),
        migrations.CreateModel(
            name="Project",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "folder",
                    models.CharField(
                        help_text="A full path such as ~/code/garden, or a bare name such as garden for every folder so named. It covers the folders inside too, and the deepest match wins.",
                        max_length=4096,
                        unique=True,
                    ),
                ),
                (
                    "board",
                    models.CharField(
                        help_text="The slug of the Hermes board that gets this project's cards.",
                        max_length=64,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[a-z0-9][a-z0-9_-]{0,63}\\Z",
                                "Use small letters, digits, - and _, and begin with a letter or digit.",
                            )
                        ],
                    ),
                ),
            ],
            options={
                "ordering": ["folder"],
            },
        ),
        migrations.CreateModel(
            name="ChainLink",
            fields=[
                (
                    "task",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="chain_link",
                        serialize=False,
                        to="a2a.task",
                    ),
                ),
                (
                    "chain_id",
                    models.CharField(db_index=True, help_text="The id of the chain's first task.", max_length=40),
                ),
                ("latest", models.BooleanField(default=True, help_text="The chain's state is this task's.")),
                (
                    "withdrawn",
                    models.BooleanField(
                        default=False, help_text="The caller cancelled instead of answering its question."
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="task",
            name="conversation",
            field=models.ForeignKey(
                help_text="It runs one turn at a time.",
                on_delete=django.db.models.deletion.CASCADE,
                related_name="tasks",
                to="a2a.conversation",
            ),
        ),
        migrations.CreateModel(
            name="ContextRestart",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("first_task", models.BigIntegerField(help_text="A task's row number. It outlives the task.")),
                (
                    "conversation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="context_restarts",
                        to="a2a.conversation",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="DelegationGrant",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "profiles",
                    hermesbridge.fields.LinesField(
                        blank=True,
                        default="default",
                        help_text="The Hermes profiles that it may use, one a line.",
                        max_length=2000,
                    ),
                ),
                (
                    "may_approve",
                    models.BooleanField(
                        default=False,
                        help_text="Lets it approve the dangerous commands that Hermes asks about in its tasks. The model then approves itself: no person sees the request.",
                    ),
                ),
                (
                    "client",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="delegation", to="hermesbridge.client"
                    ),
                ),
            ],
            options={
                "verbose_name": "delegation",
                "verbose_name_plural": "delegation",
            },
        ),
        migrations.CreateModel(
            name="Epic",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "project_path",
                    models.CharField(
                        help_text="The folder that the work is for.", max_length=4096, verbose_name="project"
                    ),
                ),
                ("board", models.CharField(help_text="Where its cards belong.", max_length=64)),
                (
                    "board_reason",
                    models.TextField(help_text="The mapping that chose it.", verbose_name="why that board"),
                ),
                (
                    "context_peer",
                    models.CharField(blank=True, help_text="The peer to be named on each card.", max_length=256),
                ),
                (
                    "mark",
                    models.CharField(
                        help_text="A card with this in its body counts as one of the epic's.", max_length=40
                    ),
                ),
                (
                    "task",
                    models.OneToOneField(
                        help_text="The lead's planning turn.",
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="epic",
                        to="a2a.task",
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="KanbanBoard",
            fields=[],
            options={
                "proxy": True,
                "indexes": [],
                "constraints": [],
            },
            bases=("a2a.project",),
        ),
        migrations.CreateModel(
            name="RepeatKey",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.CharField(db_index=True, max_length=256)),
                (
                    "task",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="repeat_keys", to="a2a.task"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="TaskEvent",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField(default=django.utils.timezone.now, verbose_name="time")),
                ("name", models.CharField(max_length=40, verbose_name="event")),
                ("detail", models.CharField(blank=True, max_length=500)),
                (
                    "task",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="events", to="a2a.task"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "public_id",
                    models.CharField(
                        default=a2a.models.workers.new_worker_id,
                        help_text="The worker_id that its client uses.",
                        max_length=20,
                        unique=True,
                        verbose_name="id",
                    ),
                ),
                (
                    "folder",
                    models.CharField(
                        help_text="Where it runs: its client's default root when it began.", max_length=4096
                    ),
                ),
                (
                    "first_task",
                    models.TextField(blank=True, help_text="Kept until it is finished, so that it can be revived."),
                ),
                (
                    "created_at",
                    models.DateTimeField(
                        default=django.utils.timezone.now, help_text="When it was spawned.", verbose_name="created"
                    ),
                ),
                (
                    "finished_at",
                    models.DateTimeField(
                        blank=True,
                        help_text="When its client collected it. It cannot be revived after that.",
                        null=True,
                        verbose_name="finished",
                    ),
                ),
                (
                    "conversation",
                    models.OneToOneField(
                        help_text="Holds its runs, each a task.",
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="worker",
                        to="a2a.conversation",
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(django.db.models.functions.text.Lower("kind"), name="task_kind"),
        ),
        migrations.AddConstraint(
            model_name="task",
            constraint=models.UniqueConstraint(
                condition=models.Q(("idempotency_key", ""), _negated=True),
                fields=("holder", "idempotency_key"),
                name="idempotency_key_unique",
            ),
        ),
        migrations.AddIndex(
            model_name="conversation",
            index=models.Index(django.db.models.functions.text.Lower("status"), name="conversation_status"),
        ),
        migrations.AddConstraint(
            model_name="conversation",
            constraint=models.UniqueConstraint(fields=("holder", "context_id"), name="context_id_unique"),
        ),
        migrations.AddConstraint(
            model_name="conversation",
            constraint=models.UniqueConstraint(
                condition=models.Q(("status", "open")), fields=("holder", "key"), name="open_key_unique"
            ),
        ),
    ]
