import django.core.validators
import django.db.models.functions.text
import django.utils.timezone
from django.db import migrations, models

import hermesbridge.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="BridgeSettings",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "read_only",
                    models.BooleanField(
                        default=True,
                        help_text="Hides and refuses patches, undo, commands, downloads and workers, and ends running commands and workers. It does not limit what Hermes itself does with a delegated task.",
                        verbose_name="read-only (the kill switch)",
                    ),
                ),
                (
                    "paused",
                    models.BooleanField(
                        default=False,
                        help_text="Refuses every client's call and sends no task to Hermes, until you turn it off.",
                    ),
                ),
                (
                    "port",
                    models.PositiveIntegerField(
                        default=18789,
                        help_text="Where the server listens on this machine, from its next start. 0 picks a free port.",
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(65535),
                        ],
                    ),
                ),
                (
                    "tunnel_host",
                    models.CharField(
                        blank=True,
                        help_text="The one public host name that may reach MCP, A2A and the health check, such as bridge.example.com. Only clients marked as remote get in that way. Empty means no tunnel.",
                        max_length=253,
                        validators=[hermesbridge.fields.validate_host_names],
                    ),
                ),
                (
                    "retention_days",
                    models.PositiveIntegerField(
                        default=30,
                        help_text="How long finished tasks, changes and audit records stay.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(3650),
                        ],
                    ),
                ),
                (
                    "hermes_api_url",
                    models.CharField(
                        blank=True,
                        help_text="The address of Hermes's gateway API, on this machine. Empty means read from Hermes's own files.",
                        max_length=200,
                        validators=[hermesbridge.fields.validate_loopback_url],
                        verbose_name="Hermes API address",
                    ),
                ),
                (
                    "hermes_api_key",
                    hermesbridge.fields.SecretField(
                        blank=True,
                        help_text="Hermes's API_SERVER_KEY. Empty means read from Hermes's own files.",
                        max_length=500,
                        verbose_name="Hermes API key",
                    ),
                ),
                (
                    "hermes_bin",
                    models.CharField(
                        blank=True,
                        help_text="The path of the hermes command. Empty means found on PATH or where Hermes installs itself.",
                        max_length=1000,
                        verbose_name="Hermes program",
                    ),
                ),
            ],
            options={
                "verbose_name": "bridge settings",
                "verbose_name_plural": "bridge settings",
            },
        ),
        migrations.CreateModel(
            name="SignInLink",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("code_hash", models.CharField(max_length=64, unique=True)),
                ("expires_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="AuditRecord",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "at",
                    models.DateTimeField(
                        db_index=True,
                        default=django.utils.timezone.now,
                        help_text="When the call ended.",
                        verbose_name="time",
                    ),
                ),
                ("client", models.CharField(db_index=True, help_text="Who called.", max_length=64)),
                ("tool", models.CharField(db_index=True, help_text="The tool or route.", max_length=64)),
                ("subject", models.CharField(blank=True, help_text="What it was called on.", max_length=1000)),
                ("outcome", models.CharField(db_index=True, help_text="ok, or the error code.", max_length=64)),
                (
                    "duration_ms",
                    models.PositiveIntegerField(help_text="How long the call took.", verbose_name="milliseconds"),
                ),
            ],
            options={
                "ordering": ["-id"],
                "indexes": [
                    models.Index(
                        condition=models.Q(("outcome", "ok"), _negated=True), fields=["id"], name="audit_refusals"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Client",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "name",
                    models.CharField(
                        help_text="What you call this program, such as codex. It cannot be changed later.",
                        max_length=64,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[A-Za-z0-9][A-Za-z0-9_.-]*\\Z",
                                "Use letters, digits, dots, hyphens and underscores, starting with a letter or digit.",
                            )
                        ],
                    ),
                ),
                ("token_hash", models.CharField(editable=False, max_length=64, unique=True)),
                (
                    "workbench",
                    models.BooleanField(
                        default=True,
                        help_text="Read and search its roots; and patch, run commands and download where you allow that.",
                    ),
                ),
                (
                    "workers",
                    models.BooleanField(
                        default=False,
                        help_text="Start background Hermes workers. This amounts to your shell: roots and rules do not bound a worker.",
                    ),
                ),
                (
                    "delegate",
                    models.BooleanField(
                        default=False,
                        help_text="Give Hermes tasks. This amounts to your shell: roots and rules do not bound what Hermes does.",
                    ),
                ),
                (
                    "identity",
                    models.BooleanField(default=False, help_text="See and change which account is which person."),
                ),
                (
                    "read_only",
                    models.BooleanField(
                        default=False,
                        help_text="Never patch, run commands, download or start workers.",
                        verbose_name="read-only",
                    ),
                ),
                ("remote", models.BooleanField(default=False, help_text="Accept this client through the tunnel too.")),
                (
                    "soft_errors",
                    models.BooleanField(
                        default=False,
                        help_text="Report failures as ordinary results. For Hermes, which blocks a server after three errors in a row.",
                    ),
                ),
                (
                    "revoked",
                    models.BooleanField(
                        default=False, editable=False, help_text="A revoked client's token opens nothing."
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(default=django.utils.timezone.now, editable=False, verbose_name="created"),
                ),
                (
                    "last_seen",
                    models.DateTimeField(editable=False, help_text="When its token was last accepted.", null=True),
                ),
            ],
            options={
                "ordering": ["name"],
                "constraints": [
                    models.UniqueConstraint(
                        django.db.models.functions.text.Lower("name"),
                        name="client_name_unique",
                        violation_error_message="A client has this name already.",
                    )
                ],
            },
        ),
    ]
