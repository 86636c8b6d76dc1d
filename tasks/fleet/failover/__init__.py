"""Moving workloads off clusters that are tainted, or in which they are unhealthy."""
