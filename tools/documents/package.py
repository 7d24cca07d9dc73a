"""The zip archive of XML parts that an Office or OpenDocument file is."""

import io
import posixpath
import zipfile
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element


class Relation(NamedTuple):
    kind: str
    target: str
    """A part's name, or an address."""


class Package:
    def __init__(self, data: bytes) -> None:
        self._archive = zipfile.ZipFile(io.BytesIO(data))
        self._entries = {_key(entry.filename): entry for entry in self._archive.infolist()}

    def has(self, part: str) -> bool:
        return _key(part) in self._entries

    def read(self, part: str) -> bytes:
        return self._archive.read(self._entries[_key(part)])

    def stream(self, part: str) -> Iterator[Element]:
        """Give each element as it ends. Names lose their namespaces, which differ between editions of a format."""
        with self._archive.open(self._entries[_key(part)]) as file:
            for _, element in ElementTree.iterparse(file):
                element.tag = element.tag.rpartition("}")[2]
                for name in [name for name in element.attrib if name[0] == "{"]:
                    element.attrib.setdefault(name.rpartition("}")[2], element.attrib[name])
                yield element

    def tree(self, part: str) -> Element:
        """Give a part's top element, or an empty one if there is no such part."""
        if not self.has(part):
            return Element("missing")
        *_, top = self.stream(part)
        return top

    def relations(self, part: str) -> dict[str, Relation]:
        """Give what a part refers to, by id. The package itself is the part with no name."""
        folder, name = posixpath.split(part)
        found = {}
        for each in self.tree(posixpath.join(folder, "_rels", f"{name}.rels")):
            target = each.get("Target", "")
            if each.get("TargetMode") != "External":
                target = posixpath.normpath(posixpath.join(folder, target.replace("\\", "/")))
            found[each.get("Id", "")] = Relation(each.get("Type", "").rpartition("/")[2], target)
        return found

    def related(self, part: str, kind: str) -> list[str]:
        return [relation.target for relation in self.relations(part).values() if relation.kind == kind]

    def related_tree(self, part: str, kind: str) -> Element:
        return self.tree(next(iter(self.related(part, kind)), ""))


def value(element: Element, path: str, attribute: str = "val") -> str:
    """Give an attribute of the first element at a path, or nothing."""
    found = element.find(path)
    return "" if found is None else found.get(attribute, "")


def is_on(element: Element, path: str) -> bool:
    """Read a switch, which is on if it is there and does not say otherwise."""
    found = element.find(path)
    return found is not None and found.get("val") not in ("0", "false", "off", "none")


def _key(part: str) -> str:
    return unquote(part).replace("\\", "/").lstrip("/").lower()
