"""The scheduler, as pure functions: filter the clusters, spread over them, then share out the replicas."""
