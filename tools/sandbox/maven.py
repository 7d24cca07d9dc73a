"""The owner's settings for Maven, cut down to where packages come from. Their passwords and proxies stay behind."""

from collections.abc import Callable
from xml.etree import ElementTree

SETTINGS = ".m2/settings.xml"

_KEPT = {
    *("mirrors", "mirror", "mirrorOf", "id", "url", "profiles", "profile", "activeProfiles", "activeProfile"),
    *("repositories", "repository", "pluginRepositories", "pluginRepository", "releases", "snapshots", "enabled"),
    *("activation", "activeByDefault"),
}


def public_settings(data: bytes, without_secrets: Callable[[str], str]) -> str:
    """Give the mirrors and repositories. A file that Maven could not read either gives none."""
    copy = ElementTree.Element("settings")
    try:
        _copy_into(copy, ElementTree.fromstring(data), without_secrets)
    except (ElementTree.ParseError, ValueError, RecursionError):
        copy.clear()
    ElementTree.indent(copy)
    return ElementTree.tostring(copy, encoding="unicode")


def _copy_into(copy: ElementTree.Element, source: ElementTree.Element, without_secrets: Callable[[str], str]) -> None:
    for child in source:
        tag = child.tag.rpartition("}")[2]
        if tag in _KEPT:
            kept = ElementTree.SubElement(copy, tag)
            kept.text = without_secrets((child.text or "").strip())
            _copy_into(kept, child, without_secrets)
