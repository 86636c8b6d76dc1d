"""Bindings: the pass from a template to its Works, and the way back for their status."""
