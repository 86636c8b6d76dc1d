"""A controller that writes nothing, and fails for half its keys: the state that the commands then have to show."""

from towline import ConfigMap, Context, Object, Terminal, controller


@controller("Choose", ConfigMap, labels={"half": None}, reads=[ConfigMap], succeeded=None, failed=None)
def choose(config_map: Object, ctx: Context) -> None:
    """Look for a ConfigMap's theme, which the odd half cannot do without."""
    if ctx.depend_on(ConfigMap, f"{config_map.name}-theme") is None and config_map.labels["half"] == "odd":
        raise Terminal(f"the theme of {config_map.name} does not exist")
