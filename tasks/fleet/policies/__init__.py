"""Policies: which one claims a template, and the tasks that follow their changes."""
