"""The engine: watcher, work queue, object cache, Kubernetes client and Events."""
