"""Test controllers against the lab. The fixtures come with the pytest plugin; see docs/lab.md.

pytest imports this package in every project that has Towline installed, with or without the `lab` extra, so the names
in `__init__.pyi` are imported only on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
