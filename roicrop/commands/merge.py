"""`merge`: joining the shards of one folder, or those that each wrote a folder of their own."""

from collections.abc import Sequence

from roicrop.commands.status import Status, status_of
from roicrop.errors import OptionError
from roicrop.options.declaration import PathText
from roicrop.records.disk import output_path
from roicrop.store.gathering import gather
from roicrop.store.merge import merge


def run_merge(folders: Sequence[PathText], out: PathText | None) -> Status:
    sources = [output_path(folder, "A folder to merge") for folder in folders]
    if not sources:
        raise OptionError("There is no folder to merge.", "Give the shards' output folders.")
    if out is None and len(sources) > 1:
        raise OptionError(
            f"These are {len(sources)} folders, and there is none to join them in.", "Add -o OUT."
        )
    target = sources[0] if out is None else output_path(out)
    if others := [folder for folder in sources if folder.resolve() != target.resolve()]:
        gather(others, target)
    else:
        merge(target)
    return status_of(target)
