"""A task whose every key follows some ConfigMaps, an hour behind."""

from tests.workers.probes import Probe, noted
from towline import ConfigMap, Watch, actor, everyone


@actor("Gather", Probe, watches=[Watch(ConfigMap, labels={"gather": None}, to=everyone, delay=3600)])
def gather(probe, ctx):
    with noted(ctx):
        return None
