"""How an app contributes to the core without the core naming it."""

import pkgutil
from collections.abc import Iterator
from importlib import import_module
from typing import Generic, TypeVar

from django.apps import AppConfig, apps
from django.utils.module_loading import module_has_submodule

T = TypeVar("T")


def own_apps() -> list[AppConfig]:
    """List the bridge's apps. OAuth's toolkit joins Django's list when it is first used, and is not one of them."""
    return [app for app in apps.get_app_configs() if not app.name.startswith(("django.", "oauth2_provider"))]


def import_from_apps(name: str) -> None:
    """Import `APP.<name>` of every app, and each module inside it if it is a package."""
    for app in own_apps():
        if module_has_submodule(app.module, name):
            module = import_module(f"{app.name}.{name}")
            for child in pkgutil.iter_modules(getattr(module, "__path__", [])):
                import_module(f"{module.__name__}.{child.name}")


class Registry(Generic[T]):
    """Things that apps add from a module of an agreed name, as they add admin classes from `admin`.

    The first iteration imports that module of every app.
    """

    def __init__(self, module: str) -> None:
        self._module = module
        self._items: list[T] = []
        self._discovered = False

    def add(self, item: T) -> T:
        self._items.append(item)
        return item

    def __iter__(self) -> Iterator[T]:
        if not self._discovered:
            import_from_apps(self._module)
            self._discovered = True
        return iter(self._items)
