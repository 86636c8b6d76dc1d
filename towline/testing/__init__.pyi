from .commands import run_towline as run_towline
from .events import Event as Event
from .events import events_of as events_of
from .permissions import ADMIN as ADMIN
from .proxy import Proxy as Proxy
from .stack import Stack as Stack
from .waiting import stays as stays
from .waiting import wait_until as wait_until
