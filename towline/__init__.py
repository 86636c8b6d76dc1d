"""Kubernetes operators that scale out as Celery workers.

`from towline import ...` is all that a controller needs. `__init__.pyi` lists the names; each is imported on first
use, so that the command line starts quickly.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
