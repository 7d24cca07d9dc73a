"""The tools that change files."""

import re
import time
from functools import partial
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator
from pydantic_core import from_json

from hermesbridge.auth.clients import Caller
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.gate.arguments import Arguments, Listed, Text
from hermesbridge.gate.elicitation import Question
from hermesbridge.gate.tools import Effect, tool
from hermesbridge.lib import network
from hermesbridge.models import Group
from tools import downloads
from tools.access import switches
from tools.access.paths import PathAccess
from tools.changes import apply, waiting
from tools.fs.text import codec_named
from tools.patching import parsing
from tools.patching.edits import Action, Edit, Replacement


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("only text can be written, and this holds a NUL character")
    return text


FileText = Annotated[Text, AfterValidator(_without_nul)]


class EditArguments(Arguments):
    paths: Annotated[list[str], Listed] = Field(min_length=1, max_length=parsing.MAX_FILES)
    old: FileText
    new: FileText
    all: bool = False
    workdir: str = ""
    encoding: str = ""

    @model_validator(mode="after")
    def _check_old(self) -> Self:
        if not self.old:
            raise ValueError("old is empty; write_file writes a whole file")
        return self

    def subject(self) -> str:
        return ", ".join(self.paths)


@tool("Edit files", Group.WORKBENCH, Effect.DESTROYS, check=switches.may_patch)
async def edit(caller: Caller, arguments: EditArguments) -> dict[str, Any] | Question:
    """Replace exact text in one file or many. Unless all is set, old must occur once in each."""
    wanted, codec = Replacement(arguments.old, arguments.new, arguments.all), codec_named(arguments.encoding)
    edits = [Edit(Action.UPDATE, path, replacement=wanted, encoding=codec) for path in arguments.paths]
    attempt = partial(apply.apply_edits, caller, edits, repr((wanted, codec)), workdir=arguments.workdir)
    return await waiting.make(caller, arguments, attempt)


class WriteFileArguments(Arguments):
    path: str
    content: FileText
    overwrite: bool = False
    workdir: str = ""

    def subject(self) -> str:
        return self.path


@tool("Write a file", Group.WORKBENCH, Effect.DESTROYS, check=switches.may_patch)
async def write_file(caller: Caller, arguments: WriteFileArguments) -> dict[str, Any] | Question:
    """Write a whole text file, making its folders."""
    edits = [Edit(Action.UPDATE if arguments.overwrite else Action.ADD, arguments.path, content=arguments.content)]
    request = repr([arguments.content])
    attempt = partial(apply.apply_edits, caller, edits, request, workdir=arguments.workdir, create_dirs=True)
    return await waiting.make(caller, arguments, attempt)


class ApplyPatchArguments(Arguments):
    patch: str
    dry_run: bool = False
    create_dirs: bool = False
    workdir: str = ""

    slow_subject = True

    def subject(self) -> str:
        try:
            return ", ".join(dict.fromkeys(edit.path for edit in parsing.parse(self.patch)))
        except BridgeError:
            return ""


@tool("Apply a patch", Group.WORKBENCH, Effect.DESTROYS, check=switches.may_patch)
async def apply_patch(caller: Caller, arguments: ApplyPatchArguments) -> dict[str, Any] | Question:
    """Create, edit, move or delete files, all or none. Takes a unified diff or a *** Begin Patch envelope.
    Context must match exactly and once; line numbers need not."""
    return await waiting.make(caller, arguments, partial(apply.apply, caller, **arguments.model_dump()))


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
    workdir: str = ""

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
async def download_artifact(caller: Caller, arguments: DownloadArguments) -> dict[str, Any] | Question:
    """Download a file from an approved HTTPS host. At most 20 MiB; never overwrites."""
    if reply := await waiting.resume(caller, arguments):
        return reply
    began, dest = time.monotonic(), arguments.dest
    if arguments.workdir:
        dest = await pools.quick(lambda: PathAccess(caller).within(arguments.workdir).spell_out(arguments.dest))
    save = await downloads.download(caller, arguments.source, dest)
    return await waiting.begin(caller, arguments, save, switches.may_download, began)
