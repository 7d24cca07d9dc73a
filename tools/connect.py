"""The workbench's part of `connect hermes`: it replaces the ChatBridge plugin."""

from hermesbridge import hermes
from hermesbridge.connect import old_addons
from hermesbridge.connect.plan import Plan, Step, steps


def _suggest_import(plan: Plan) -> None:
    plan.suggest_import(hermes.home() / "chatbridge.yaml", "ChatBridge's settings and token")


old_addons.known.add(old_addons.OldAddOn(is_plugin=lambda names, _plugin: "chatbridge" in names))
steps.add(Step("hermes", _suggest_import))
