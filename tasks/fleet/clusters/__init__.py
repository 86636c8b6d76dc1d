"""Members: joining them, probing them, and keeping their execution spaces and namespaces."""
