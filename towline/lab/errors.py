"""The lab's one kind of failure."""

from towline.workers.errors import Failure


class LabError(Failure):
    """Something that the lab could not do. The message is written for a person, and needs no traceback."""
