"""What the workbench's switches let a client do in its folders."""

from hermesbridge import reach
from hermesbridge.fields import lines
from hermesbridge.models import BridgeSettings, Client
from tools.access import roots
from tools.models import WorkbenchSettings


@reach.client_parts.add
def switches(client: Client) -> reach.Powers | None:
    if not roots.are_used_by(client) or client.read_only or reach.once(BridgeSettings.load).read_only:
        return None
    settings = reach.once(WorkbenchSettings.load)
    runs, unlisted = settings.allow_exec, settings.unlisted_commands
    return reach.Powers.of(
        {
            "can change files in writable roots": settings.allow_patch,
            "can run the commands that rules allow": runs,
            "can ask you to run any other command": runs and unlisted != "refuse",
            "can run any other command unasked, where the sandbox can confine it": runs and unlisted == "sandbox",
        }
        | {f"can reach {host} from the sandbox": runs for host in lines(settings.sandbox_hosts)}
        | {f"can download files from {host}": settings.allow_save for host in lines(settings.download_hosts)}
    )
