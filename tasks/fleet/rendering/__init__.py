"""From a template to the Work for one cluster, as pure functions."""
