import pathspec
from django.core.exceptions import ValidationError
from django.db import models

from hermesbridge.fields import LinesField, between, lines, validate_host_names
from hermesbridge.models import SettingsModel
from hermesbridge.storage import config_cache

DEFAULT_PROTECTED = """\
.env
.env.*
!.env.example
*.pem
*.key
*.p12
*.pfx
*.ppk
id_rsa*
id_dsa*
id_ecdsa*
id_ed25519*
!id_*.pub
.ssh/"""


def validate_patterns(text: str) -> None:
    for line in lines(text):
        try:
            pathspec.PathSpec.from_lines("gitignore", [line])
        except ValueError:
            raise ValidationError("%(line)s is not a .gitignore pattern.", params={"line": line}) from None


class WorkbenchSettings(SettingsModel):
    allow_patch = models.BooleanField(
        "allow patches",
        default=False,
        help_text="Lets clients edit files in writable roots, and undo their edits. Read-only must be off too.",
    )
    allow_exec = models.BooleanField(
        "allow commands",
        default=False,
        help_text="Lets clients run the commands that a rule allows, in writable roots. Read-only must be off too.",
    )
    allow_save = models.BooleanField(
        "allow downloads",
        default=False,
        help_text="Lets clients save files from the download hosts into writable roots. Read-only must be off too.",
    )
    protected_patterns = LinesField(
        default=DEFAULT_PROTECTED,
        blank=True,
        max_length=20_000,
        validators=[validate_patterns],
        help_text="Files that are never read, searched or written, in any letter case: one .gitignore pattern a line. "
        "They do not bind a command.",
    )
    unlisted_commands = models.CharField(
        max_length=10,
        default="refuse",
        choices=[("refuse", "Refuse"), ("ask", "Ask me"), ("sandbox", "Run in the sandbox")],
        help_text="What becomes of a command line that no rule matches. Where this machine has no sandbox that hides "
        "protected files, you are asked instead.",
    )
    sandbox_hosts = LinesField(
        blank=True,
        max_length=20_000,
        help_text="The hosts that a sandboxed command may reach through the proxy: one NAME or NAME:PORT a line.",
    )
    exec_timeout = models.PositiveIntegerField(
        "command timeout", default=300, validators=between(1, 86_400), help_text="Seconds before a command is ended."
    )
    download_hosts = LinesField(
        default="files.oaiusercontent.com",
        blank=True,
        max_length=20_000,
        validators=[validate_host_names],
        help_text="The hosts that downloads may come from, one a line.",
    )

    class Meta:
        verbose_name = verbose_name_plural = "workbench settings"


workbench_settings = config_cache.cached(WorkbenchSettings.load)
