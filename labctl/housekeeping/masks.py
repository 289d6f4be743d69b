"""Renaming, annotating and deleting masks."""

import unicodedata
from functools import partial
from pathlib import Path

from labctl.campaign.references import CampaignReferences, measurements_by_campaign
from labctl.errors import LabctlError, listed
from labctl.files import replace_file
from labctl.housekeeping.deletion import Confirm, Deletion, PlannedDeletion, carry_out
from labctl.housekeeping.in_use import require_mask_not_in_use
from labctl.housekeeping.own_files import own_pictures, pictures_folder, remove_file, size_of
from labctl.store.catalogue import (
    MAX_NOTE,
    mask_path,
    mask_paths,
    read_record,
    readable_masks,
    reading,
    require_free_name,
    require_legal_name,
    workspace_lock,
)
from labctl.store.mask_names import (
    Record,
    absent_label,
    children_of,
    is_same_mask,
    note_former_name,
    redirect,
    release_name,
)
from labctl.store.measurements import measurements_of
from labctl.store.records import store_with_changes
from labctl.wording import MOST_NAMED, counted


def rename_mask(old: str, new: str) -> None:
    """Gives a mask another name. Its measurements, and the masks that were made from it, follow.

    If this is interrupted, the mask has both names for the time being, and the same call finishes the work.

    Raises:
        LabctlError: There is no mask `old`, the name `new` is taken or cannot name a file, or a campaign or a
            bench is working with the mask.
    """
    require_legal_name(new)
    with workspace_lock():
        source = mask_path(old)
        record = read_record(source)
        require_mask_not_in_use(record["name"])
        target = source.with_name(f"{new}.npz")
        if new.casefold() == record["name"].casefold():
            # To some file systems both are one file, so there can be no copy.
            replace_file(source, target)
            _redirect_everything(record, new)
            return
        if not _is_copy(mask_paths().get(new.casefold()), record):
            require_free_name(new)
            release_name(new, record["content_hash"])
            with reading(source):
                store_with_changes(source, target, {})
        _redirect_everything(record, mask_path(new).stem)
        _remove_name(source, record)


def note_mask(name: str, text: str) -> None:
    """Keeps a note with a mask, in place of any earlier one. Empty text removes the note.

    `list_masks` gives the note as `note`. It changes neither the mask's hash nor any figure.

    Raises:
        LabctlError: There is no such mask, or the text is over 2,000 characters or has control characters.
    """
    note = text.replace("\r\n", "\n").strip()
    if len(note) > MAX_NOTE:
        raise LabctlError(f"A note has at most {MAX_NOTE:,} characters, and this one has {len(note):,}.")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in "".join(note.split())):
        raise LabctlError("A note cannot hold control characters, or bytes that are not text.")
    with workspace_lock():
        path = mask_path(name)
        read_record(path)
        with reading(path):
            store_with_changes(path, path, {"note": note})


def delete_mask(name: str, *, confirm: Confirm = None) -> Deletion:
    """Deletes a mask, and frees its name.

    Its measurements and the masks that were made from it stay. From then on they call it by a label such as
    "run42 (deleted 3fa2c1)", which no mask can have.

    Args:
        name: The mask's name, in any letter case.
        confirm: Is shown what would go and what depends on it, and answers whether to go on. With None,
            nothing is asked.

    Raises:
        LabctlError: There is no such mask, its file is not one that labctl can read, or a campaign or a bench
            is working with it.
    """
    return carry_out(partial(_plan, name), confirm)


def _plan(name: str) -> PlannedDeletion:
    path = mask_path(name)
    try:
        record = read_record(path)
    except LabctlError as error:
        raise LabctlError(
            f"{error} labctl deletes only files that it knows to be its own, so delete this one yourself."
        ) from error
    require_mask_not_in_use(record["name"])
    records = readable_masks()
    label = absent_label(record["name"], record["content_hash"])
    for other in records:
        if other["name"] != record["name"] and is_same_mask(other, record):
            # An interrupted rename has left it two names, and only one of them goes.
            label = other["name"]

    def make() -> None:
        _relabel_in_campaigns(record, label)
        _remove_name(path, record)
        redirect(record["name"], record["content_hash"], label, records)

    item = f"mask {record['name']}"
    if record["note"]:
        item += f" ({' '.join(record['note'].split())})"
    deletion = Deletion((item,), _dependents(record, label, records), size_of([path]))
    return PlannedDeletion(deletion, make, identity=(record["content_hash"], record["created"]))


def _dependents(record: Record, label: str, records: list[dict[str, object]]) -> tuple[str, ...]:
    sentences = []
    ids = {measurement.id for measurement in measurements_of(record["name"], record["content_hash"])}
    if ids:
        sentences.append(f'Its {counted(len(ids), "measurement")} will stay, under the name "{label}".')
        for campaign, taken in measurements_by_campaign().items():
            if taken & ids:
                sentences.append(
                    f"Campaign {campaign} measured it. Its report will no longer draw this mask."
                )
    children = [child["name"] for child in children_of(record["name"], record["content_hash"], records)]
    if children:
        sentences.append(
            f"{counted(len(children), 'mask')} that came from it will stay, and can still be deployed: "
            f"{listed(children, MOST_NAMED)}."
        )
    return tuple(sentences) or ("Nothing depends on it.",)


def _is_copy(path: Path | None, record: Record) -> bool:
    return path is not None and is_same_mask(read_record(path), record)


def _redirect_everything(record: Record, label: str) -> None:
    redirect(record["name"], record["content_hash"], label, readable_masks())
    _relabel_in_campaigns(record, label)


def _relabel_in_campaigns(record: Record, label: str) -> None:
    for journal in CampaignReferences.readable():
        journal.relabel_parent(record["name"], label)


def _remove_name(path: Path, record: Record) -> None:
    for picture in own_pictures([pictures_folder() / f"{record['name']}.png"]):
        remove_file(picture)
    note_former_name(record)
    remove_file(path)
