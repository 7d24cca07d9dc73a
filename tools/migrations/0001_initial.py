import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import hermesbridge.fields
import tools.models.commands
import tools.models.settings


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("hermesbridge", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Process",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "started_at",
                    models.DateTimeField(
                        db_index=True,
                        default=django.utils.timezone.now,
                        help_text="When it started.",
                        verbose_name="started",
                    ),
                ),
                (
                    "client_name",
                    models.CharField(db_index=True, help_text="Who ran it.", max_length=64, verbose_name="client"),
                ),
                ("command", models.CharField(help_text="The command line, cut at 1,000 characters.", max_length=1000)),
                ("workdir", models.CharField(help_text="Where it ran.", max_length=4096, verbose_name="folder")),
                ("sandboxed", models.BooleanField(help_text="Whether the sandbox confined it.")),
                (
                    "ended_at",
                    models.DateTimeField(
                        db_index=True, help_text="Empty while it runs.", null=True, verbose_name="ended"
                    ),
                ),
                (
                    "exit_code",
                    models.BigIntegerField(
                        help_text="0 means success. A negative one is the ending signal.", null=True
                    ),
                ),
                (
                    "ended_by",
                    models.CharField(blank=True, help_text="Why the bridge ended it, if it did.", max_length=20),
                ),
                ("mark", models.CharField(blank=True, max_length=80)),
                ("tag", models.CharField(max_length=32)),
                ("temporary", models.CharField(max_length=4096)),
            ],
            options={
                "verbose_name_plural": "processes",
                "ordering": ["-id"],
            },
        ),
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
                        validators=[tools.models.settings.validate_patterns],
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
            name="Change",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "at",
                    models.DateTimeField(
                        db_index=True,
                        default=django.utils.timezone.now,
                        help_text="When it was applied.",
                        verbose_name="time",
                    ),
                ),
                (
                    "client_name",
                    models.CharField(db_index=True, help_text="Who sent it.", max_length=64, verbose_name="client"),
                ),
                (
                    "summary",
                    models.CharField(help_text="The files that it changed.", max_length=300, verbose_name="files"),
                ),
                (
                    "undone_at",
                    models.DateTimeField(help_text="When it was undone, if it was.", null=True, verbose_name="undone"),
                ),
                ("fingerprint", models.CharField(db_index=True, max_length=64)),
                (
                    "token",
                    models.CharField(help_text="Names the file that holds its undo data.", max_length=32, unique=True),
                ),
                ("undo_token", models.CharField(blank=True, db_index=True, max_length=32)),
                (
                    "kept_bytes",
                    models.PositiveBigIntegerField(
                        db_index=True,
                        help_text="The size of its undo data and diff. Empty once they have been dropped.",
                        null=True,
                    ),
                ),
                ("files", models.JSONField(help_text="What its client was told.")),
                (
                    "steps",
                    models.JSONField(
                        help_text="Each path with its digest, size and mode before, and its digest after."
                    ),
                ),
                ("folders", models.JSONField(help_text="The folders that it created.")),
                ("diff", models.TextField()),
                (
                    "client",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="hermesbridge.client",
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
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
            name="Rule",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "command",
                    models.CharField(
                        help_text="The words that a command must start with, such as: git status. Quote a word that holds a space.",
                        max_length=1000,
                        validators=[tools.models.commands.validate_command],
                    ),
                ),
                (
                    "exact",
                    models.BooleanField(default=False, help_text="Allow these words only, with no more after them."),
                ),
                (
                    "sandbox",
                    models.BooleanField(
                        default=True,
                        help_text="Confine it to the client's roots. When off, it can read and change all that you can.",
                    ),
                ),
                (
                    "network",
                    models.BooleanField(
                        default=False,
                        help_text="Let it connect and listen inside the sandbox: on the internet, and on this machine too.",
                        verbose_name="allow the network",
                    ),
                ),
                (
                    "read_folders",
                    hermesbridge.fields.LinesField(
                        blank=True,
                        help_text="Further folders or files that it may read inside the sandbox, one full path a line.",
                        max_length=20000,
                        validators=[tools.models.commands.validate_folders],
                        verbose_name="more folders to read",
                    ),
                ),
                (
                    "write_folders",
                    hermesbridge.fields.LinesField(
                        blank=True,
                        help_text="Further folders that it may change, such as a package cache, one full path a line. They must exist.",
                        max_length=20000,
                        validators=[tools.models.commands.validate_folders],
                        verbose_name="more folders to write",
                    ),
                ),
                (
                    "root",
                    models.ForeignKey(
                        blank=True,
                        help_text="Allow it only in this root. The rule goes when the root does. Empty means every root.",
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        to="tools.root",
                    ),
                ),
            ],
            options={
                "ordering": ["command", "id"],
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
