"""Moving replicas of a settled workload: those that are stuck, or all of them on request."""
