"""The tools that only look."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from hermesbridge.auth.clients import Caller
from hermesbridge.background import pools
from hermesbridge.gate.arguments import Arguments, Listed
from hermesbridge.gate.tools import Effect, Picture, tool
from hermesbridge.models import Group
from tools import overview
from tools.access.paths import PathAccess
from tools.documents import converting
from tools.fs.text import codec_named
from tools.reading import images
from tools.reading.read import MAX_CALL_BYTES, Span, read_paths
from tools.searching import search
from tools.searching.query import Query

_documents = pools.Pool("documents", 3)
"""Documents and pictures are read here, so that those which wait to be converted hold up no search."""


def _without_zeros(raw: Any, *names: str) -> Any:
    """Drop these arguments where they are 0, which is a model's blank for a number that starts at 1."""
    return {k: v for k, v in raw.items() if k not in names or v not in (0, "0")} if isinstance(raw, dict) else raw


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
    span = Span(arguments.start_line or 1, arguments.end_line or None, arguments.start_byte)

    def work() -> str:
        codec = codec_named(arguments.encoding)
        return read_paths(PathAccess(caller), arguments.paths, span, arguments.max_bytes, codec)

    return await (_documents if any(map(converting.has_document_name, arguments.paths)) else pools.quick)(work)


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
        return " ".join(filter(None, (self.path, self.pattern)))  # The text is file content.


@tool("Find files or text", Group.WORKBENCH, Effect.READS, pool=pools.slow)
def find(caller: Caller, arguments: FindArguments) -> str:
    """Search the owner's projects by file name or by text. Hits come as PATH:LINE: TEXT."""
    return search.find(PathAccess(caller), arguments.path, Query(**arguments.model_dump(exclude={"path"})))


class ViewImageArguments(Arguments):
    path: str

    def subject(self) -> str:
        return self.path


@tool("View an image", Group.WORKBENCH, Effect.READS, pool=_documents)
def view_image(caller: Caller, arguments: ViewImageArguments) -> Picture:
    """Look at a GIF, JPEG, PNG or WebP file of at most 10 MiB."""
    return images.view(PathAccess(caller), arguments.path)
