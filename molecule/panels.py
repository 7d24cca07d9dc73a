"""Molecule's part of the dashboard."""

from collections.abc import Iterator

from django.db.models import CharField, Value
from django.db.models.functions import Concat
from django.urls import reverse

from hermesbridge import links
from hermesbridge.dashboard import needs
from hermesbridge.dashboard.needs import Need, Urgency
from hermesbridge.dashboard.panel import PanelContext, Width, panel
from hermesbridge.links import PageLink
from molecule.models import Delivery, Offer, molecule_settings


@panel(13, "molecule/nameless_senders.html", Width.FULL)
def nameless_senders() -> PanelContext:
    settings = molecule_settings()
    if settings.is_serving and settings.sharing_offer == Offer.SHOWN:
        return {}
    return None


@needs.source(Urgency.FAILED)
def failed_replies() -> Iterator[Need]:
    """One that is sent again and fails again has a new key, and so is listed again."""
    failed = Delivery.objects.filter(status=Delivery.Status.FAILED, queued_at__gte=needs.since())
    keyed = failed.annotate(key=Concat(Value("reply:"), "pk", Value(":"), "queued_at", output_field=CharField()))
    listed = keyed.exclude(key__in=needs.dismissed()).select_related("message__chat").defer("content")
    for delivery in listed[: needs.MAX_OF_A_KIND + 1]:
        tasks = links.pages_of({"bridge_task_id": delivery.task_public_id})
        yield Need(
            "Reply failed",
            f"Reply to {delivery.message.chat.last_sender}",
            reverse("admin:molecule_delivery_change", args=[delivery.pk]),
            delivery.last_error,
            key=delivery.key,
            at=delivery.last_attempt_at or delivery.queued_at,
            client="Molecule",
            task=PageLink(delivery.task_public_id[:11], tasks[0].url) if tasks else None,
            buttons=[PageLink("Send again", reverse("admin:molecule_delivery_act", args=[delivery.pk, "send_again"]))],
        )


def is_serving() -> bool:
    return molecule_settings().is_serving
