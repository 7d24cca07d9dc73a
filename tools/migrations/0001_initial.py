import django.core.validators
import django.db.models.deletion
from django.db import migrations, models

import hermesbridge.fields
import tools.models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("hermesbridge", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Root",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "path",
                    models.CharField(
                        help_text="The full path of a folder that clients may work in. ~ is your home.",
                        max_length=4096,
                        unique=True,
                    ),
                ),
                (
                    "resolved",
                    models.CharField(
                        editable=False,
                        help_text="Where the path led when it was last saved. A link put there later opens nothing new.",
                        max_length=4096,
                        verbose_name="leads to",
                    ),
                ),
                (
                    "read_only",
                    models.BooleanField(
                        default=False,
                        help_text="Nothing in it may be changed. Where roots nest, the deepest decides.",
                        verbose_name="read-only",
                    ),
                ),
                (
                    "enabled",
                    models.BooleanField(
                        default=True, help_text="Turn it off to shut the folder without forgetting it."
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="WorkbenchSettings",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "allow_patch",
                    models.BooleanField(
                        default=False,
                        help_text="Lets clients edit files in writable roots, and undo their edits. Read-only must be off too.",
                        verbose_name="allow patches",
                    ),
                ),
                (
                    "allow_exec",
                    models.BooleanField(
                        default=False,
                        help_text="Lets clients run the commands that a rule allows, in writable roots. Read-only must be off too.",
                        verbose_name="allow commands",
                    ),
                ),
                (
                    "allow_save",
                    models.BooleanField(
                        default=False,
                        help_text="Lets clients save files from the download hosts into writable roots. Read-only must be off too.",
                        verbose_name="allow downloads",
                    ),
                ),
                (
                    "protected_patterns",
                    hermesbridge.fields.LinesField(
                        blank=True,
                        default=".env\n.env.*\n!.env.example\n*.pem\n*.key\n*.p12\n*.pfx\n*.ppk\nid_rsa*\nid_dsa*\nid_ecdsa*\nid_ed25519*\n!id_*.pub\n.ssh/",
                        help_text="Files that are never read, searched or written, in any letter case: one .gitignore pattern a line. They do not bind a command.",
                        max_length=20000,
                        validators=[tools.models.validate_patterns],
                    ),
                ),
                (
                    "exec_timeout",
                    models.PositiveIntegerField(
                        default=300,
                        help_text="Seconds before a command is ended.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(86400),
                        ],
                        verbose_name="command timeout",
                    ),
                ),
                (
                    "download_hosts",
                    hermesbridge.fields.LinesField(
                        blank=True,
                        default="files.oaiusercontent.com",
                        help_text="The hosts that downloads may come from, one a line.",
                        max_length=20000,
                        validators=[hermesbridge.fields.validate_host_names],
                    ),
                ),
            ],
            options={
                "verbose_name": "workbench settings",
                "verbose_name_plural": "workbench settings",
            },
        ),
        migrations.CreateModel(
            name="RootAccess",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "all_roots",
                    models.BooleanField(
                        default=True,
                        help_text="Every root, later ones too. When off, it has only those listed below, which may be none.",
                    ),
                ),
                (
                    "client",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="root_access",
                        to="hermesbridge.client",
                    ),
                ),
            ],
            options={
                "verbose_name": "root access",
                "verbose_name_plural": "root access",
            },
        ),
        migrations.CreateModel(
            name="RootGrant",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "client",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="root_grants",
                        to="hermesbridge.client",
                    ),
                ),
                (
                    "root",
                    models.ForeignKey(
                        help_text="Relative paths start in the first. Adding one here turns “all roots” off.",
                        on_delete=django.db.models.deletion.CASCADE,
                        to="tools.root",
                    ),
                ),
            ],
            options={
                "verbose_name": "listed root",
                "ordering": ["id"],
                "constraints": [models.UniqueConstraint(fields=("client", "root"), name="root_granted_once")],
            },
        ),
    ]
