"""`connect hermes` gives an API key to each profile that the bridge will call."""

from a2a import profiles
from hermesbridge.connect import api_keys
from hermesbridge.connect.plan import Plan, Step, steps


def _prepare(plan: Plan) -> None:
    for profile in profiles.called():
        api_keys.give_profile_key(plan, profile)


steps.add(Step("hermes", _prepare))
