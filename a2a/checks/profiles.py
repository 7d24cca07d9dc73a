"""Whether the gateway accepts the bridge for each named profile that it will call."""

from collections.abc import Iterator
from functools import partial

from a2a import backends, profiles
from a2a.backends import health
from a2a.backends.runs.gateway import GatewayApi, missing_key
from a2a.ledger.outcomes import NotTaken
from hermesbridge import hermes
from hermesbridge.checks import doctor
from hermesbridge.hermes import features


@doctor.check("profile")
def named_profiles() -> Iterator[doctor.Finding]:
    called = profiles.called() if backends.preferred().name == "runs" else []
    if not called:
        yield doctor.ok("The bridge calls no named profile through the gateway's API.")
    for profile in called:
        yield from doctor.run(profile, partial(_try, profile))


def _try(profile: str) -> Iterator[doctor.Finding]:
    if hermes.home_of(profile) is None:
        yield doctor.warn(f"Hermes has no profile {profile}.", f"Run `hermes profile create {profile}`.")
        return
    try:
        health.in_time(GatewayApi(profile).require_profile, doctor.WAIT_SECONDS)
    except NotTaken as error:
        if error.code != "a2a_unreachable":
            raise
        if features.installed().has_key_per_profile and not hermes.profile_key(profile):
            raise missing_key(profile) from None
        yield doctor.warn(f"Profile {profile} was not tried, since the gateway is down.", "Run `hermes gateway run`.")
    else:
        yield doctor.ok(f"The gateway serves profile {profile}, and accepts its key.")
