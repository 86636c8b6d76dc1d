"""A whole controller. Run it with `TOWLINE_INCLUDE=examples/widget.py`."""

from typing import Annotated

from towline import ConfigMap, Context, Model, Outcome, Resource, Rule, Status, Terminal, controller


class WidgetSpec(Model):
    size: Annotated[int, Rule("self >= 1", "size must be at least 1")] = 1
    theme: str | None = None
    """A ConfigMap whose data the widget takes on."""


class WidgetStatus(Status):
    size: int | None = None


class Widget(Resource, group="example.towline.dev", version="v1"):
    spec: WidgetSpec = WidgetSpec()
    status: WidgetStatus = WidgetStatus()


@controller("SyncWidget", Widget, owns=[ConfigMap], reads=[ConfigMap], condition="Ready")
def sync_widget(widget: Widget, ctx: Context) -> Outcome:
    """Render a Widget and its theme into a ConfigMap."""
    data = {"size": str(widget.spec.size)}
    if widget.spec.theme:
        theme = ctx.depend_on(ConfigMap, widget.spec.theme)
        if theme is None:
            raise Terminal(f"the theme ConfigMap {widget.spec.theme} does not exist", reason="ThemeMissing")
        data |= theme.get("data", {})
    return Outcome(children=[ConfigMap(f"{widget.name}-widget", data=data)], status=WidgetStatus(size=widget.spec.size))
