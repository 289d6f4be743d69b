"""What the workspace's campaigns and benches are working with."""

from contextlib import closing, suppress

from labctl.campaign.journal import campaign_command
from labctl.campaign.references import CampaignReferences
from labctl.devices.served import ServiceRecord, running_services
from labctl.errors import LabctlError


def require_mask_not_in_use(name: str) -> None:
    """Raises LabctlError if an unfinished campaign needs this mask, or a command is showing it on a bench."""
    for journal in CampaignReferences.readable():
        if not journal.needs_mask(name):
            continue
        campaign = journal.campaign().name
        if journal.is_locked():
            raise LabctlError(f"Campaign {campaign} is running, and needs mask {name}. Wait until it ends.")
        raise LabctlError(
            f"Campaign {campaign} is unfinished, and needs mask {name}. First finish it with "
            f"`{campaign_command('resume', campaign)}`, or delete it with "
            f"`{campaign_command('delete', campaign)}`."
        )
    for record in running_services():
        if name.casefold() == (_mask_being_driven(record) or "").casefold():
            raise LabctlError(f"A command is using mask {name} on bench {record.name}. Wait until it ends.")


def is_measuring() -> bool:
    """Returns whether a campaign is running, or a command is driving a bench that this workspace serves."""
    if any(journal.is_locked() for journal in CampaignReferences.in_workspace()):
        return True
    return any(_mask_being_driven(record) is not None for record in running_services())


def _mask_being_driven(record: ServiceRecord) -> str | None:
    """Returns the name of the mask that a service shows, or "" for none. None if nobody holds its lease."""
    from labctl.service.link import ServiceLink, Target
    from labctl.service.messages import Status

    target = Target(record.service, record.name, remedy="", timeout_s=record.service.timeout_s)
    # A service that does not answer is measuring nothing.
    with suppress(LabctlError), closing(ServiceLink(target)) as link:
        state = link.ask(Status()).body
        if state.holder and state.bench:
            return str(state.bench["label"] or "").partition(", pass ")[0]
    return None
