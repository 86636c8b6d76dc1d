"""`python -m benchmarks [NAME...]`: every benchmark, or the named ones, each on a lab of its own."""

import pkgutil
import sys
from importlib import import_module

import benchmarks
from benchmarks.figures import main

for module in pkgutil.iter_modules(benchmarks.__path__):
    if not module.name.startswith("_") and not module.ispkg and module.name in (sys.argv[1:] or [module.name]):
        benchmark = import_module(f"benchmarks.{module.name}")
        if hasattr(benchmark, "run"):
            print(f"\n## {module.name}\n", flush=True)
            main(benchmark.run)
