"""The tools that change files."""

import re
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator
from pydantic_core import from_json

from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.gate.arguments import Arguments
from hermesbridge.gate.tools import Effect, tool
from hermesbridge.lib import network
from hermesbridge.models import Group
from tools import downloads
from tools.access import switches
from tools.changes import apply, journal
from tools.patching import parsing


class ApplyPatchArguments(Arguments):
    patch: str
    dry_run: bool = False
    create_dirs: bool = Field(False, description="Create missing folders.")

    slow_subject = True

    def subject(self) -> str:
        try:
            return ", ".join(dict.fromkeys(edit.path for edit in parsing.parse(self.patch)))
        except BridgeError:
            return ""


@tool("Apply a patch", Group.WORKBENCH, Effect.DESTROYS, check=switches.may_patch, pool=journal.pool)
def apply_patch(caller: Caller, arguments: ApplyPatchArguments) -> dict[str, Any]:
    """Create, edit, move or delete text files with a patch. It is a unified diff or a *** Begin Patch envelope,
    applied all or none. Context lines must match exactly, and in one place; line numbers need not."""
    return apply.apply(caller, arguments.patch, dry_run=arguments.dry_run, create_dirs=arguments.create_dirs)


class ChatFile(BaseModel):
    # ChatGPT fills this in and may add to it, so other keys are let through.
    model_config = ConfigDict(extra="ignore", json_schema_extra={"required": ["download_url", "file_id"]})

    download_url: str = Field(max_length=8192)
    file_id: str = ""
    mime_type: str | None = None
    file_name: str | None = None


class DownloadArguments(Arguments):
    url: str = Field("", max_length=8192)
    file: ChatFile | None = Field(None, description="A chat file, in place of url.")
    dest: str = Field(description="A new file in an existing folder.")

    @field_validator("file", mode="before")
    @classmethod
    def _from_json_text(cls, value: Any) -> Any:
        return from_json(value) if isinstance(value, str) and value.startswith("{") and len(value) < 20_000 else value

    @model_validator(mode="after")
    def _check_one_source(self) -> Self:
        if bool(self.url) == bool(self.file):
            raise ValueError("give either url or file")
        return self

    @property
    def source(self) -> str:
        return self.file.download_url if self.file else self.url

    def subject(self) -> str:
        # The destination is cut too, in case the two were swapped.
        return f"{re.split('[?#]', self.dest)[0]} from {network.host_of(self.source) or 'an invalid address'}"


@tool(
    "Download a file",
    Group.WORKBENCH,
    Effect.ADDS,
    open_world=True,
    check=switches.may_download,
    meta={"openai/fileParams": ["file"]},
)
async def download_artifact(caller: Caller, arguments: DownloadArguments) -> dict[str, Any]:
    """Download a file from an approved HTTPS host. At most 20 MiB; never overwrites."""
    return await downloads.download(caller, arguments.source, arguments.dest)
