"""The example Widget controller, with extra work in its handler."""

import time

from benchmarks.operators.load import BLOCK_SECONDS, compute
from examples.widget import Widget, sync_widget
from towline import Context, Outcome

_plain = sync_widget.handler


def _loaded(widget: Widget, ctx: Context) -> Outcome | str | None:
    compute()
    time.sleep(BLOCK_SECONDS)
    print("handled", flush=True)
    return _plain(widget, ctx)


sync_widget.handler = _loaded
