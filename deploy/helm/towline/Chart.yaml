apiVersion: v2
name: towline
description: Kubernetes operators that scale out as Celery workers
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
