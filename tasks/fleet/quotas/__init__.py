"""One quota, shared out among the members."""
