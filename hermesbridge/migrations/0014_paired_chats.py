import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("hermesbridge", "0013_dismissals_and_oauth_names"),
    ]

    operations = [
        migrations.CreateModel(
            name="ChatPairing",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("code_hash", models.CharField(max_length=64)),
                ("expires_at", models.DateTimeField()),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="PairedChat",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("profile", models.CharField(help_text="The Hermes profile whose bot is in the chat.", max_length=64)),
                ("platform", models.CharField(max_length=20)),
                ("chat_id", models.CharField(max_length=100, verbose_name="chat")),
                (
                    "user_id",
                    models.CharField(help_text="Only this account can answer.", max_length=100, verbose_name="account"),
                ),
                (
                    "name",
                    models.CharField(
                        blank=True, help_text="What the account called itself when it paired.", max_length=100
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, verbose_name="paired")),
            ],
            options={
                "ordering": ["id"],
                "constraints": [
                    models.UniqueConstraint(fields=("profile", "platform", "chat_id"), name="chat_paired_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="ChatMessage",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("approval_id", models.CharField(blank=True, db_index=True, max_length=40)),
                (
                    "fingerprint",
                    models.CharField(
                        blank=True, help_text="Of the request as it was when it was shown.", max_length=64
                    ),
                ),
                ("code", models.CharField(blank=True, db_index=True, max_length=16)),
                (
                    "parts",
                    models.JSONField(
                        default=list, help_text="A notice's text. That of a request is never stored here."
                    ),
                ),
                ("is_sent", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "chat",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="messages",
                        to="hermesbridge.pairedchat",
                    ),
                ),
            ],
        ),
    ]
