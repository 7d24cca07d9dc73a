"""What a search could not look into, so that its reply can say so."""

from dataclasses import dataclass, field

from hermesbridge.lib.text import clip

MAX_NAMED = 5


@dataclass
class Omissions:
    unreadable: bool = False
    out_of_memory: bool = False
    missing_roots: list[str] = field(default_factory=list)
    documents: list[str] = field(default_factory=list)
    binaries: list[str] = field(default_factory=list)
    """Those that hold the text."""
    other_encodings: list[str] = field(default_factory=list)
    with_gaps: list[str] = field(default_factory=list)

    def notes(self) -> list[str]:
        groups = (
            (self.missing_roots, "These roots are missing, and were not searched"),
            (self.binaries, "These binary files match too. Give one as path to see where"),
            (self.documents, "These documents were not searched. Give one as path to search it"),
            (self.other_encodings, "These files are not UTF-8, so they may hold the text in another encoding"),
            (self.with_gaps, "Only a part of this document became text, and read shows what is missing"),
        )
        notes = [f"[{words}: {_some(paths)}]" for paths, words in groups if paths]
        if self.out_of_memory:
            notes.append("[Stopped at 1 GiB of memory, as for one huge line. Give a narrower path or pattern.]")
        return notes + ["[Some files or folders could not be opened, and were not searched.]"] * self.unreadable


def _some(paths: list[str]) -> str:
    more = f" and {len(paths) - MAX_NAMED:,} more" * (len(paths) > MAX_NAMED)
    return ", ".join(clip(path, 300).replace("\n", "\\n") for path in paths[:MAX_NAMED]) + more
