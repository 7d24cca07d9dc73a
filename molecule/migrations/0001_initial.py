import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import hermesbridge.fields
import molecule.models.settings


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("a2a", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="MoleculeSettings",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "molecule_enabled",
                    models.BooleanField(
                        default=False,
                        help_text="Takes messages from a Molecule runtime and has Hermes answer them. Choose a profile first. Turning it off cancels the messages that are not yet answered.",
                        verbose_name="answer Molecule",
                    ),
                ),
                (
                    "molecule_profile",
                    models.CharField(
                        blank=True,
                        help_text="The profile that answers peers. Unless you narrow its tools, a peer's message can use your terminal and search everyone's past chats.",
                        max_length=64,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[a-z0-9][a-z0-9_-]*\\Z", "Give a name that `hermes profile list` shows."
                            )
                        ],
                        verbose_name="Hermes profile",
                    ),
                ),
                (
                    "molecule_shared_conversation",
                    models.BooleanField(
                        default=True,
                        help_text="The stock runtime names no sender, and makes up a new chat for each message. With this on, all such messages share one conversation, and each can see the earlier ones. With it off, each starts afresh.",
                        verbose_name="one conversation for nameless senders",
                    ),
                ),
                (
                    "molecule_secret",
                    hermesbridge.fields.SecretField(
                        blank=True,
                        help_text="The runtime's MOLECULE_A2A_PLATFORM_SHARED_SECRET, which replies carry too. Empty lets in any program on this machine, and nothing else.",
                        max_length=500,
                        verbose_name="shared secret",
                    ),
                ),
                (
                    "molecule_callback_url",
                    models.CharField(
                        blank=True,
                        help_text="Where a reply goes when neither its message nor an earlier one in its chat named a place.",
                        max_length=2000,
                        validators=[molecule.models.settings.validate_callback_url],
                        verbose_name="default callback",
                    ),
                ),
                (
                    "molecule_callback_hosts",
                    hermesbridge.fields.LinesField(
                        blank=True,
                        help_text="Hosts that may receive replies, and so the secret, one a line. This machine and the default callback's host always may.",
                        max_length=20000,
                        validators=[molecule.models.settings.validate_callback_hosts],
                        verbose_name="other callback hosts",
                    ),
                ),
                (
                    "molecule_host",
                    models.CharField(
                        default="127.0.0.1",
                        help_text="The IP address to listen on. Any but a loopback address needs a secret. The traffic is plain HTTP.",
                        max_length=64,
                        validators=[molecule.models.settings.validate_listening_host],
                        verbose_name="address",
                    ),
                ),
                (
                    "molecule_port",
                    models.PositiveIntegerField(
                        default=8645,
                        help_text="The port that the runtime calls. It serves nothing but Molecule, and a change applies at once.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(65535),
                        ],
                        verbose_name="port",
                    ),
                ),
            ],
            options={
                "verbose_name": "Molecule settings",
                "verbose_name_plural": "Molecule settings",
            },
        ),
        migrations.CreateModel(
            name="Chat",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "name",
                    models.CharField(
                        help_text="The sender's chat_id.", max_length=256, unique=True, verbose_name="chat id"
                    ),
                ),
                (
                    "callback_url",
                    models.CharField(
                        blank=True,
                        help_text="Where replies go when a message names no place. Empty means the default callback.",
                        max_length=2000,
                        verbose_name="last callback",
                    ),
                ),
                ("last_sender", models.CharField(help_text="The peer_id of its latest message.", max_length=256)),
                (
                    "message_count",
                    models.PositiveIntegerField(
                        default=0, help_text="How many it has sent in all.", verbose_name="messages"
                    ),
                ),
                (
                    "last_message_at",
                    models.DateTimeField(
                        db_index=True,
                        default=django.utils.timezone.now,
                        help_text="When its latest message came.",
                        verbose_name="last message",
                    ),
                ),
                (
                    "conversation",
                    models.ForeignKey(
                        help_text="The one that its latest message joined.",
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="a2a.conversation",
                    ),
                ),
            ],
            options={
                "ordering": ["-last_message_at"],
            },
        ),
        migrations.CreateModel(
            name="Message",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(blank=True, db_index=True, max_length=256, verbose_name="message id")),
                ("thread", models.CharField(blank=True, max_length=256)),
                (
                    "callback_url",
                    models.CharField(blank=True, help_text="Empty means the default callback.", max_length=2000),
                ),
                (
                    "received_at",
                    models.DateTimeField(db_index=True, default=django.utils.timezone.now, verbose_name="received"),
                ),
                (
                    "chat",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="messages", to="molecule.chat"
                    ),
                ),
                (
                    "task",
                    models.OneToOneField(
                        null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="a2a.task"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("waiting", "Waiting"),
                            ("delivered", "Delivered"),
                            ("stale", "Stale"),
                            ("failed", "Failed"),
                        ],
                        db_index=True,
                        default="waiting",
                        help_text="Stale means that the runtime had stopped waiting for this reply, or had it already. A failed one is not tried again unless you ask.",
                        max_length=10,
                    ),
                ),
                (
                    "task_public_id",
                    models.CharField(help_text="The task that gave this reply.", max_length=40, verbose_name="task id"),
                ),
                (
                    "task_state",
                    models.CharField(help_text="How the turn had ended when this reply was made.", max_length=20),
                ),
                ("content", models.TextField(blank=True, help_text="What the peer is told.", verbose_name="reply")),
                ("attempts", models.PositiveIntegerField(default=0, help_text="How often sending it has been tried.")),
                (
                    "last_error",
                    models.CharField(
                        blank=True, help_text="Why the latest attempt that failed did so.", max_length=500
                    ),
                ),
                (
                    "queued_at",
                    models.DateTimeField(
                        default=django.utils.timezone.now,
                        help_text="When it joined the outbox. It is tried for a day from then.",
                        verbose_name="queued",
                    ),
                ),
                (
                    "last_attempt_at",
                    models.DateTimeField(
                        help_text="When sending was last tried.", null=True, verbose_name="last attempt"
                    ),
                ),
                (
                    "next_attempt_at",
                    models.DateTimeField(
                        default=django.utils.timezone.now,
                        help_text="It also waits for its chat's earlier replies.",
                        null=True,
                        verbose_name="next attempt",
                    ),
                ),
                (
                    "message",
                    models.OneToOneField(
                        help_text="The message_id that it answers.",
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="delivery",
                        to="molecule.message",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "deliveries",
                "ordering": ["-id"],
            },
        ),
        migrations.AddConstraint(
            model_name="message",
            constraint=models.UniqueConstraint(
                condition=models.Q(("name", ""), _negated=True), fields=("chat", "name"), name="message_id_unique"
            ),
        ),
    ]
