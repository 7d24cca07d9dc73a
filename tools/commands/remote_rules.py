"""The git remotes that a project's sandboxed commands may use unasked, with the owner's credentials."""

from hermesbridge.lib.text import encodable
from hermesbridge.storage import config_cache
from tools.models import RemoteRule
from tools.sandbox.hosts import Remote


def load() -> list[tuple[str, Remote]]:
    """Give each rule's project and remote."""
    return [(rule.project, Remote(rule.address, rule.may_push)) for rule in RemoteRule.objects.all()]


_current = config_cache.cached(load)


def allows(project: str, wanted: Remote) -> bool:
    return any(its_project == project and remote.covers(wanted) for its_project, remote in _current())


def add(root_id: int, project: str, remote: Remote) -> RemoteRule:
    terms = {"root_id": root_id, "may_push": remote.pushes}
    return RemoteRule.objects.update_or_create(terms, project=encodable(project), address=remote.address)[0]
