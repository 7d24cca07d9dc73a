"""`connect hermes --a2a`."""

from contextlib import suppress

from hermesbridge import hermes
from hermesbridge.connect.plan import Plan, Step, steps
from hermesbridge.errors import BridgeError
from hermesbridge.hermes import installation
from hermesbridge.lib import program

A2A_PLUGIN = "a2a-platform"


def _prepare(plan: Plan) -> None:
    if not plan.flags["a2a"]:
        return
    plugins = installation.plugins_in(hermes.home() / "plugins")
    with suppress(BridgeError):
        plugins += installation.bundled_plugins()
    if A2A_PLUGIN not in {plugin.name for plugin in plugins}:
        plan.note("This Hermes has no A2A plugin (0.20 brought it), so --a2a did nothing. The bridge uses its API.")
        return
    file = hermes.home() / "config.yaml"
    for name in (A2A_PLUGIN, "platforms/a2a", "a2a"):
        plan.remove(file, ("plugins", "disabled"), name)
    plan.add(file, ("plugins", "enabled"), A2A_PLUGIN)
    plan.set(file, ("gateway", "platforms", "a2a", "enabled"), True)
    if plan.get(file, ("platforms", "a2a", "enabled")) is False:
        plan.set(file, ("platforms", "a2a", "enabled"), True)
    plan.note(f"`{program.NAME} config set hermes_backend a2a` sends tasks through the A2A plugin instead of the API.")


steps.add(Step("hermes", _prepare, {"--a2a": "also enable its A2A plugin, if it has one"}))
