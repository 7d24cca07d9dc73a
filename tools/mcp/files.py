"""The tools that read and change files."""

import os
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
from hermesbridge.gate.elicitation import PromptQuestion
from hermesbridge.gate.tools import Effect, Picture, tool
from hermesbridge.lib import network
from hermesbridge.lib.text import clip
from hermesbridge.models import Group
from tools import downloads, overview
from tools.access import switches
from tools.access.paths import PathAccess
from tools.changes import approval
from tools.documents import conversion
from tools.fs.text import codec_named
from tools.mcp.private_tmp import view_of
from tools.patches import apply, parser
from tools.patches.edits import Edit, FileAction, Replacement
from tools.read import MAX_CALL_BYTES, LineSpan, picture_at, read_paths
from tools.search.find import files_holding, search
from tools.search.query import Query

_documents = pools.Pool("documents", 3)
"""Documents and pictures are read here, so that those which wait to be converted hold up no search."""


def _without_zeros(raw: Any, *names: str) -> Any:
    """Drop these arguments where they are 0, which is a model's blank for a number that starts at 1."""
    if not isinstance(raw, dict):
        return raw
    return {name: value for name, value in raw.items() if name not in names or value not in (0, "0")}


class WorkspaceArguments(Arguments):
    path: str = ""

    def subject(self) -> str:
        return self.path


@tool("Show the workspace", Group.WORKBENCH, Effect.READS)
def workspace(caller: Caller, arguments: WorkspaceArguments) -> dict[str, Any]:
    """Start here: the owner's folders and project instructions."""
    return overview.describe(caller, arguments.path)


class ReadArguments(Arguments):
    paths: Annotated[list[str], Listed] = Field(min_length=1, max_length=20)
    start_line: int = Field(1, description="Negative counts from the end.")
    end_line: int | None = None
    max_bytes: int = Field(30_000, ge=1, le=MAX_CALL_BYTES)
    start_byte: int = Field(0, ge=0)
    encoding: str = ""

    @model_validator(mode="before")
    @classmethod
    def _zero_means_absent(cls, raw: Any) -> Any:
        return _without_zeros(raw, "start_line", "end_line", "max_bytes")

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.end_line and 0 < self.end_line < self.start_line:
            raise ValueError("end_line comes before start_line")
        return self

    def subject(self) -> str:
        return ", ".join(self.paths)


@tool("Read files", Group.WORKBENCH, Effect.READS)
async def read(caller: Caller, arguments: ReadArguments) -> str:
    """Read files or list folders in the owner's projects. Also PDF, Office files and notebooks.
    Lines come as NUMBER<tab>TEXT."""
    span = LineSpan(arguments.start_line or 1, arguments.end_line or None, arguments.start_byte)

    def work() -> str:
        codec = codec_named(arguments.encoding)
        return read_paths(view_of(caller), arguments.paths, span, arguments.max_bytes, codec)

    if any(map(conversion.has_document_name, arguments.paths)):
        return await _documents(work)
    return await pools.quick(work)


class FindArguments(Arguments):
    pattern: str = Field("", max_length=500, description="Name glob, at any depth: *.py, src/**/*.{ts,js}")
    text: str = Field("", max_length=1000, description="Within one line.")
    path: str | None = Field(None, description="By default every root.")
    regex: bool = False
    case_sensitive: bool = False
    context: int = Field(0, ge=0, le=20, description="Lines around each hit.")
    include_ignored: bool = Field(False, description="Also files in .gitignore.")
    max_results: int = Field(50, ge=1, le=500)

    @model_validator(mode="before")
    @classmethod
    def _zero_means_absent(cls, raw: Any) -> Any:
        return _without_zeros(raw, "max_results")

    @model_validator(mode="after")
    def _check_one_line(self) -> Self:
        if set(self.text + self.pattern) & set("\n\r\0"):
            raise ValueError("text and pattern must each be one line")
        return self

    def subject(self) -> str:
        parts = (("“{}”", self.text), ("in {}" if self.text else "{}", self.pattern), ("under {}", self.path))
        return " ".join(form.format(part) for form, part in parts if part)


@tool("Find files or text", Group.WORKBENCH, Effect.READS, pool=pools.slow)
def find(caller: Caller, arguments: FindArguments) -> str:
    """Search the owner's projects by file name or by text. Hits come as PATH:LINE: TEXT."""
    return search(view_of(caller), arguments.path, Query(**arguments.model_dump(exclude={"path"})))


class ViewImageArguments(Arguments):
    path: str

    def subject(self) -> str:
        return self.path


@tool("View an image", Group.WORKBENCH, Effect.READS, pool=_documents)
def view_image(caller: Caller, arguments: ViewImageArguments) -> Picture:
    """Look at a GIF, JPEG, PNG or WebP file of at most 10 MiB."""
    return picture_at(view_of(caller), arguments.path)


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("only text can be written, and this holds a NUL character")
    return text


FileText = Annotated[Text, AfterValidator(_without_nul)]


class EditArguments(Arguments):
    paths: Annotated[list[str], Listed] = Field(min_length=1, max_length=parser.MAX_FILES)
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
async def edit(caller: Caller, arguments: EditArguments) -> dict[str, Any] | PromptQuestion:
    """Replace exact text in files or globs. Unless all is set, old must occur once in each."""
    wanted, codec = Replacement(arguments.old, arguments.new, arguments.all), codec_named(arguments.encoding)

    def attempt(*, approved: str) -> dict[str, Any]:
        edits = [Edit(FileAction.UPDATE, path, replacement=wanted, encoding=codec) for path in paths]
        request = repr((wanted, codec))
        return apply.apply_edits(caller, edits, request, workdir=arguments.workdir, approved=approved, view=view_of)

    if reply := await approval.resume(caller, arguments):
        return reply
    began, paths = time.monotonic(), arguments.paths
    if any("*" in path for path in paths):
        paths = await pools.slow(_with_globs_spelled_out, caller, arguments)
    return await approval.begin(caller, arguments, attempt, switches.may_patch, began)


def _with_globs_spelled_out(caller: Caller, arguments: EditArguments) -> list[str]:
    path_access, paths = view_of(caller).within(arguments.workdir), []
    for given in arguments.paths:
        if "*" not in given or os.path.lexists(path_access.locate(given).real):
            paths.append(given)
        else:
            paths += files_holding(path_access, given, arguments.old)
    if not paths:
        cause = f"old does not occur in any file of {clip(arguments.subject(), 300)}. Nothing was changed."
        raise BridgeError("patch_mismatch", cause, "** spans folders, and ignored files are skipped.", status=409)
    if len(paths) > parser.MAX_FILES:
        cause = f"old occurs in {len(paths):,} files, and a patch may change {parser.MAX_FILES:,}."
        raise BridgeError("too_large", cause, "Give narrower globs.", status=413)
    return paths


class WriteFileArguments(Arguments):
    path: str
    content: FileText
    overwrite: bool = False
    workdir: str = ""

    def subject(self) -> str:
        return self.path


@tool("Write a file", Group.WORKBENCH, Effect.DESTROYS, check=switches.may_patch)
async def write_file(caller: Caller, arguments: WriteFileArguments) -> dict[str, Any] | PromptQuestion:
    """Write a whole text file, making its folders."""
    edits = [
        Edit(FileAction.UPDATE if arguments.overwrite else FileAction.ADD, arguments.path, content=arguments.content)
    ]
    request = repr([arguments.content])
    attempt = partial(apply.apply_edits, caller, edits, request, workdir=arguments.workdir, view=view_of)
    return await approval.make(caller, arguments, attempt)


class ApplyPatchArguments(Arguments):
    patch: str
    dry_run: bool = False
    create_dirs: bool = Field(False, description="Not needed.", exclude=True)
    workdir: str = ""

    slow_subject = True

    def subject(self) -> str:
        try:
            return ", ".join(dict.fromkeys(edit.path for edit in parser.parse(self.patch)))
        except BridgeError:
            return ""


@tool("Apply a patch", Group.WORKBENCH, Effect.DESTROYS, check=switches.may_patch)
async def apply_patch(caller: Caller, arguments: ApplyPatchArguments) -> dict[str, Any] | PromptQuestion:
    """Create, edit, move or delete files, all or none. Takes a unified diff or a *** Begin Patch envelope.
    Context must match exactly and once; line numbers need not."""
    return await approval.make(caller, arguments, partial(apply.apply, caller, view=view_of, **arguments.model_dump()))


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
        if not isinstance(value, str) or len(value) >= 20_000:
            return value
        return from_json(value) if value.startswith("{") else value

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
async def download_artifact(caller: Caller, arguments: DownloadArguments) -> dict[str, Any] | PromptQuestion:
    """Download a file from an approved HTTPS host. At most 20 MiB; never overwrites."""
    if reply := await approval.resume(caller, arguments):
        return reply
    began, dest = time.monotonic(), arguments.dest
    if arguments.workdir:
        dest = await pools.quick(lambda: PathAccess(caller).within(arguments.workdir).spell_out(arguments.dest))
    save = await downloads.download(caller, arguments.source, dest)
    return await approval.begin(caller, arguments, save, switches.may_download, began)
