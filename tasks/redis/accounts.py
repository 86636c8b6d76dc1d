"""ACL users: checking a user's rules, and the accounts that every server should have.

Passwords appear here only as SHA-256 hashes, which is how the servers take them.
"""

import hashlib
from datetime import datetime, timedelta

from pydantic import Field

from towline import Model, parse_time, timestamp
from towline.tasks.redis.pod import EXPORTER_USER
from towline.tasks.redis.server import STAMP
from towline.tasks.redis.settings import directive

DEFAULT = "default"
MAX_PASSWORD = 1024
DENIED = ("-flushall", "-flushdb", "-keys")

_DEFAULT_RULES = ("+@all", "-acl", "+acl|whoami", *DENIED, "~*", "&*")
_EXPORTER_RULES = (
    *("+ping", "+info", "+client|setname", "+client|list", "+command|info", "+memory|usage"),
    *("+latency|latest", "+latency|histogram", "+slowlog|len", "+slowlog|get", "+cluster|info", "+cluster|slots"),
    *("+cluster|nodes", "+select"),
)
# What a client needs to find its way round a cluster. None of it reveals a key.
_NAVIGATION = (
    *("+cluster|slots", "+cluster|shards", "+cluster|nodes", "+cluster|info", "+cluster|keyslot"),
    *("+asking", "+readonly", "+command", "+ping", "+acl|whoami"),
)
_ACCOUNT_WORDS = {"on", "off", "nopass", "resetpass", "reset"}


class Account(Model):
    permissions: tuple[str, ...]
    hashes: tuple[str, ...] = ()
    open: bool = False
    """It needs no password."""

    def words(self) -> list[str]:
        """The arguments of `ACL SETUSER` that leave nothing of what the user was before."""
        login = ["nopass"] if self.open else [f"#{digest}" for digest in self.hashes]
        return ["reset", *self.permissions, *login, "on" if login else "off"]


class Accounts(Model):
    """What the internal Secret records."""

    users: dict[str, Account] = Field(default_factory=dict)
    retiring: dict[str, str] = Field(default_factory=dict)
    """The hashes of the default user's earlier passwords, and when each stops working."""

    def digest(self) -> str:
        return sha256("".join(directive(name, account.words()) for name, account in sorted(self.users.items())))

    def commands(self) -> dict[str, list[str]]:
        """The rules for each user, with the stamp last."""
        stamp = ["reset", "off", f"#{self.digest()}", *(f"~{name}" for name in sorted(self.users))]
        return {name: account.words() for name, account in sorted(self.users.items())} | {STAMP: stamp}

    def file(self) -> str:
        return "".join(directive("user", [name, *words]) for name, words in self.commands().items())


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def replication_password(operator_password: str) -> str:
    """It differs from the operator's because `CONFIG GET masterauth` shows it."""
    return sha256(f"replication {operator_password}")


def password_hashes(password: str) -> tuple[str, ...]:
    """A Secret made with `echo` ends in a newline, which some clients send and some drop. Both work."""
    return tuple(dict.fromkeys(map(sha256, (password.rstrip("\r\n"), password))))


def built_in(before: Accounts, password: str | None, exporter_password: str, grace: int, now: datetime) -> Accounts:
    """The cluster's own users. `password` is empty for none at all, and `None` to leave the default user as it is."""
    old = before.users.get(DEFAULT, Account(permissions=_DEFAULT_RULES))
    current = tuple(digest for digest in old.hashes if digest not in before.retiring)
    wanted = current if password is None else password_hashes(password) if password else ()
    deadline = now + timedelta(seconds=grace)
    expiry = dict.fromkeys(current, deadline) | {h: min(parse_time(t), deadline) for h, t in before.retiring.items()}
    retiring = {digest: timestamp(until) for digest, until in expiry.items() if digest not in wanted and until > now}
    is_open = old.open if password is None else not password
    users = {
        DEFAULT: Account(permissions=_DEFAULT_RULES, hashes=(*wanted, *retiring), open=is_open),
        EXPORTER_USER: Account(permissions=_EXPORTER_RULES, hashes=(sha256(exporter_password),)),
    }
    return Accounts(users=users, retiring=retiring)


def user_rules(text: str) -> tuple[str, ...]:
    """A RedisUser's rules as the servers get them. Raises `ValueError`."""
    words = text.replace("\ufeff", "").split()
    rules: list[str] = []
    selector: list[str] | None = None
    for word in words:
        if word.startswith("(") and selector is None:
            selector, word = [], word[1:]
        closes = selector is not None and word.endswith(")")
        word = word[:-1] if closes else word
        if word.lower() in _ACCOUNT_WORDS or word[:1] in tuple("><#!"):
            # The word itself may be a password, so it is not quoted.
            raise ValueError("aclRules may hold only commands, keys and channels; passwords go in passwordSecrets")
        (rules if selector is None else selector).extend([word] if word else [])
        if closes and selector is not None:
            rules.append(f"({' '.join(selector)} -acl)")
            selector = None
    if selector is not None:
        raise ValueError("aclRules opens a selector with ( and does not close it")
    plain = [word.strip("()").lower() for word in words]
    if not any(word.startswith("+") or word == "allcommands" for word in plain):
        raise ValueError("aclRules allows no command; add one, such as +get or +@read")
    if not any(word[:1] in tuple("~%&") or word in ("allkeys", "allchannels") for word in plain):
        raise ValueError("aclRules allows no key or channel; add a pattern, such as ~* or ~cache:*")
    return (*rules, "-acl", *_NAVIGATION)
