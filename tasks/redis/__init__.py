"""Redis and Valkey clusters. Importing this registers the family's kinds and tasks.

`InspectCluster` takes a snapshot (`observe.py`), asks the rule table (`rules.py`) what the cluster needs, and enqueues
the actors (`actors/`) that can provide it.
"""

from towline.tasks.redis import actors
from towline.tasks.redis.api import RedisCluster, RedisUser

__all__ = ["RedisCluster", "RedisUser", "actors"]
