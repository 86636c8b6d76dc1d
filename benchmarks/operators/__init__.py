"""The operators under test: the same Widget controller on Towline and on kopf."""
