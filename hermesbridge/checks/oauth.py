"""Whether the apps that signed in with OAuth can still get in."""

from collections.abc import Iterator

from hermesbridge.auth.oauth import discovery, grants
from hermesbridge.checks import doctor
from hermesbridge.lib import program


@doctor.check("oauth")
def signed_in_apps() -> Iterator[doctor.Finding]:
    current = list(grants.current())
    for grant in current:
        if caution := grants.caution(grant):
            fix = f"If that app is no longer needed, run `{program.NAME} oauth revoke {grant.pk}`."
            yield doctor.warn(f"Grant {grant.pk}, {grant}. {caution}", fix, name=str(grant.pk))
        else:
            yield doctor.ok(f"Grant {grant.pk}, {grant}, opens {grant.resource}.", name=str(grant.pk))
    if discovery.is_on() and not current:
        yield doctor.ok(f"OAuth is on, and no app has signed in. `{program.NAME} oauth open` lets one.")
