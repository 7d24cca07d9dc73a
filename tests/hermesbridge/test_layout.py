"""The core knows no app by name, each app adds to the hooks all that it declares, and the tests mirror the source."""

import pkgutil
import re
from importlib import import_module

import pytest
from django.conf import settings

from hermesbridge import hooks
from hermesbridge.dashboard.panel import Panel
from hermesbridge.doctor import Check
from hermesbridge.gate.tools import Tool
from tests.support.processes import CHECKOUT


def test_only_the_settings_name_an_app():
    # `identity` is also a client group, and the `a2a_` error codes are public.
    naming = re.compile(r"""["'/](a2a|molecule)\b|molecule_|["'](tools|identity)\.\w""")
    files = [
        file
        for file in (CHECKOUT / "hermesbridge").rglob("*.py")
        if not {"migrations", "hermes_plugin"} & set(file.parts)
    ]
    assert [file.name for file in files if naming.search(file.read_text(encoding="utf-8"))] == ["settings.py"]


@pytest.mark.parametrize(
    ("kind", "wired"),
    [(Tool, hooks.tools), (Check, hooks.checks + hooks.conversation_checks), (Panel, hooks.panels)],
    ids=["tools", "checks", "panels"],
)
def test_all_that_is_declared_is_added_to_its_hook(kind, wired):
    declared = []
    for app in settings.BRIDGE_APPS:
        for module in pkgutil.walk_packages([str(CHECKOUT / app)], f"{app}."):
            if {"mcp", "checks", "panels"} & set(module.name.split(".")):
                declared += [each for each in vars(import_module(module.name)).values() if isinstance(each, kind)]
    assert len(declared) > 10
    assert [each for each in declared if each not in wired] == []


def test_each_folder_of_an_apps_tests_is_named_for_one_of_its_packages():
    tests = CHECKOUT / "tests"
    folders = {file.parent.relative_to(tests) for app in settings.BRIDGE_APPS for file in (tests / app).rglob("*.py")}
    assert len(folders) > 20
    assert [folder for folder in folders if not (CHECKOUT / folder / "__init__.py").exists()] == []
