import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import identity.models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("hermesbridge", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Account",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "platform",
                    models.CharField(
                        help_text="Hermes's name for it, such as discord or telegram; or terminal, bridge or molecule. In any case.",
                        max_length=64,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[A-Za-z0-9][A-Za-z0-9_.-]*\\Z", "Give a platform's name, such as discord."
                            )
                        ],
                    ),
                ),
                (
                    "user_id",
                    models.CharField(
                        help_text="The person's id there. For the terminal it is default, and for bridge a client's name.",
                        max_length=256,
                        validators=[identity.models.validate_account_id],
                        verbose_name="id",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="IdentitySettings",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "fallback_peer",
                    models.CharField(
                        blank=True,
                        help_text="The peer of the terminal and of kanban workers when nothing else names one. Never used for a stranger. Empty leaves them as Hermes had them.",
                        max_length=100,
                        validators=[identity.models.validate_peer_name],
                    ),
                ),
                (
                    "enforce_context_peer",
                    models.BooleanField(
                        default=True,
                        help_text="Logs and flags a card that does not name its peer. Its worker still runs, as its board's peer or the fallback.",
                        verbose_name="flag cards with no context_peer",
                    ),
                ),
            ],
            options={
                "verbose_name": "identity settings",
                "verbose_name_plural": "identity settings",
            },
        ),
        migrations.CreateModel(
            name="Peer",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "name",
                    models.CharField(
                        help_text="What Honcho files this person's memories under. It cannot be changed later.",
                        max_length=100,
                        unique=True,
                        validators=[identity.models.validate_peer_name],
                    ),
                ),
                (
                    "is_owner",
                    models.BooleanField(
                        default=False,
                        help_text="This peer's accounts may list and change identities with /identity, and so reach anyone's memory.",
                        verbose_name="owner",
                    ),
                ),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Question",
            fields=[],
            options={
                "verbose_name": "who would this be?",
                "verbose_name_plural": "who would this be?",
                "proxy": True,
                "indexes": [],
                "constraints": [],
            },
            bases=("identity.account",),
        ),
        migrations.CreateModel(
            name="FlaggedCard",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("board", models.CharField(help_text="The board that it is on.", max_length=64)),
                ("card", models.CharField(help_text="Its id in Hermes.", max_length=64)),
                ("peer", models.CharField(blank=True, help_text="The peer used instead, if any.", max_length=100)),
                (
                    "seen_at",
                    models.DateTimeField(
                        db_index=True,
                        default=django.utils.timezone.now,
                        help_text="Its latest worker.",
                        verbose_name="last seen",
                    ),
                ),
            ],
            options={
                "ordering": ["-seen_at"],
                "constraints": [models.UniqueConstraint(fields=("board", "card"), name="flagged_card_unique")],
            },
        ),
        migrations.CreateModel(
            name="Board",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "slug",
                    models.CharField(
                        help_text="The board's slug in Hermes, such as default.",
                        max_length=64,
                        unique=True,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[A-Za-z0-9][A-Za-z0-9_-]*\\Z",
                                "Give the slug that `hermes kanban boards list` shows.",
                            )
                        ],
                    ),
                ),
                (
                    "peer",
                    models.ForeignKey(
                        help_text="The peer of a worker whose card has no context_peer.",
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="boards",
                        to="identity.peer",
                        verbose_name="default peer",
                    ),
                ),
            ],
            options={
                "ordering": ["slug"],
            },
        ),
        migrations.AddField(
            model_name="account",
            name="peer",
            field=models.ForeignKey(
                help_text="Whose account it is.",
                on_delete=django.db.models.deletion.CASCADE,
                related_name="accounts",
                to="identity.peer",
            ),
        ),
        migrations.CreateModel(
            name="PeerGrant",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "client",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="peer_grants",
                        to="hermesbridge.client",
                    ),
                ),
                (
                    "peer",
                    models.ForeignKey(
                        help_text="Its epics may name this peer as context_peer, and so use that memory.",
                        on_delete=django.db.models.deletion.CASCADE,
                        to="identity.peer",
                    ),
                ),
            ],
            options={
                "verbose_name": "other peer for its epics",
                "verbose_name_plural": "other peers for its epics",
            },
        ),
        migrations.CreateModel(
            name="UnmappedAccount",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("platform", models.CharField(help_text="Where it wrote from.", max_length=64)),
                ("user_id", models.CharField(help_text="Its id there.", max_length=256, verbose_name="id")),
                (
                    "name",
                    models.CharField(
                        blank=True, help_text="What it calls itself. Anyone can choose any name.", max_length=200
                    ),
                ),
                (
                    "seen_at",
                    models.DateTimeField(
                        db_index=True,
                        default=django.utils.timezone.now,
                        help_text="Its latest message.",
                        verbose_name="last seen",
                    ),
                ),
            ],
            options={
                "ordering": ["-seen_at"],
                "constraints": [
                    models.UniqueConstraint(fields=("platform", "user_id"), name="unmapped_account_unique")
                ],
            },
        ),
        migrations.AddConstraint(
            model_name="account",
            constraint=models.UniqueConstraint(fields=("platform", "user_id"), name="account_unique"),
        ),
        migrations.AddConstraint(
            model_name="peergrant",
            constraint=models.UniqueConstraint(fields=("client", "peer"), name="peer_grant_unique"),
        ),
    ]
