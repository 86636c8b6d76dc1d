"""The lab's one kind of failure."""


class LabError(Exception):
    """Something that the lab could not do. The message is written for a person, and needs no traceback."""
