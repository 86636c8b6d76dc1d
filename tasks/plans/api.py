"""The Plan kind.

The schema takes whatever system-upgrade-controller has stored, and so judges only shapes and sizes. What the values
mean is judged in `validation.py`, whose findings go into a condition.
"""

from typing import Annotated, Any, Literal

from pydantic import Field

from towline import Column, Model, Resource, Status

Name = Annotated[str, Field(max_length=253)]
Line = Annotated[str, Field(max_length=4096)]
Script = Annotated[str, Field(max_length=131072)]
Core = dict[str, Any]
"""A part of a pod's spec, which the API server judges when the Job is made."""


class Term(Model):
    key: Line
    operator: Name
    values: list[Line] = Field(default_factory=list, max_length=1000)


class Selector(Model):
    match_labels: dict[str, Line] = Field(default_factory=dict, max_length=64)
    match_expressions: list[Term] = Field(default_factory=list, max_length=64)


class Variable(Model):
    name: Line
    value: Script | None = None
    value_from: Core | None = None


class Volume(Model):
    name: Name
    source: Line
    """A path on the node."""
    destination: Line
    """Where it is mounted."""


class Container(Model):
    image: Line
    """With neither tag nor digest, the Plan's version becomes its tag."""
    command: list[Script] = Field(default_factory=list, max_length=1000)
    args: list[Script] = Field(default_factory=list, max_length=1000)
    envs: list[Variable] = Field(default_factory=list, max_length=1000)
    env_from: list[Core] = Field(default_factory=list, max_length=100)
    volumes: list[Volume] = Field(default_factory=list, max_length=100)
    security_context: Core | None = None
    resources: Core | None = None
    """Requests and limits, as in a pod."""


class SecretMount(Model):
    name: Name
    path: Line | None = None
    """Absolute, or relative to /run/system-upgrade/secrets. By default the Secret's name."""
    ignore_updates: bool = False
    """Leave it out of the hash, and let it be missing."""
    default_mode: int | None = None


class Drain(Model):
    timeout: int | Name | None = None
    """A duration such as 5m. A bare number is nanoseconds."""
    grace_period: int | None = None
    delete_local_data: bool | None = None
    """The older name of deleteEmptydirData."""
    delete_emptydir_data: bool | None = None
    """True unless set."""
    ignore_daemon_sets: bool | None = None
    """True unless set."""
    force: bool = False
    disable_eviction: bool = False
    skip_wait_for_delete_timeout: int = 0
    pod_selector: Selector | None = None


class Window(Model):
    days: list[int | Name] = Field(default_factory=list, max_length=64)
    """English names, or 0 (Sunday) to 6."""
    start_time: int | Name | None = None
    end_time: int | Name | None = None
    time_zone: Name | None = None
    """An IANA name; UTC by default."""


class PlanSpec(Model):
    upgrade: Container
    """What runs on each node."""
    prepare: Container | None = None
    """Runs before the node is cordoned or drained."""
    version: Name | None = None
    """The target. When it is set, the channel is not asked."""
    channel: Line | None = None
    """A URL that redirects to the target version."""
    concurrency: int = 0
    """How many nodes are upgraded at once."""
    node_selector: Selector | None = None
    """The nodes to upgrade. Absent matches none; {} matches all."""
    service_account_name: Name | None = None
    secrets: list[SecretMount] = Field(default_factory=list, max_length=100)
    """Mounted in every container. A change to one upgrades every node again."""
    tolerations: list[Core] = Field(default_factory=list, max_length=100)
    cordon: bool = False
    drain: Drain | None = None
    """Present, even as {}, it drains the node first."""
    exclusive: bool = False
    """Never share a node with the pod of another exclusive Plan."""
    window: Window | None = None
    """When a rollout may begin."""
    job_active_deadline_secs: int | None = None
    """0 is no deadline. Absent or negative is the controller's default."""
    post_complete_delay: Name | None = None
    """How long after its Job succeeds a node counts as done, such as 90s."""
    post_complete_labels: dict[str, Line] = Field(default_factory=dict, max_length=100)
    """Put on a node that is done. Values may use $(LATEST_VERSION) and $(LATEST_HASH)."""
    image_pull_secrets: list[Core] = Field(default_factory=list, max_length=100)
    priority_class_name: Name | None = None
    suspend: bool = False
    """Start no more Jobs. Those that are running finish."""
    depends_on: list[Name] = Field(default_factory=list, max_length=100)
    """Plans that must be complete before this one takes a node."""
    allow_downgrade: bool = False
    """Follow the channel to an older version too."""
    deadline_retries: int = Field(2, ge=0, le=100)
    """How often a Job that ran out of time is made again without being asked."""


class Slot(Model):
    """A node that counts against `concurrency`."""

    name: str
    hostname: str
    hash: str
    phase: Literal["Running", "Succeeded", "Failed"] = "Running"
    """Of its Job. After Succeeded, it waits for postCompleteDelay and for the node to be Ready."""
    attempt: int = 1
    job: str | None = None
    job_digest: str | None = None
    """Shows whether the Plan would now make a different Job."""
    finished_at: str | None = None
    reason: str | None = None
    """Why its Job failed."""
    message: str | None = None
    """What it waits for, or how it failed."""


class Progress(Model):
    """Counts of the selected nodes."""

    total: int
    done: int
    waiting: int
    failed: int
    disabled: int


class Poll(Model):
    """The channel's last answer."""

    url: str
    polled_at: str
    version: str | None = None
    error: str | None = None


class PlanStatus(Status):
    latest_version: str | None = None
    latest_hash: str | None = None
    """A node is done when its label plan.upgrade.cattle.io/<plan> holds this."""
    applying: list[str] = Field(default_factory=list)
    """The hostnames of the nodes that hold a slot."""
    rollout_hash: str | None = None
    """The hash for which a node last got a slot. Any other has to wait for the window."""
    nodes: list[Slot] = Field(default_factory=list)
    progress: Progress | None = None
    channel: Poll | None = None


class Plan(
    Resource,
    group="upgrade.cattle.io",
    version="v1",
    columns=(
        Column("Image", ".spec.upgrade.image"),
        Column("Channel", ".spec.channel"),
        Column("Version", ".spec.version"),
        Column.condition("Complete"),
        Column("Message", ".status.conditions[?(@.message!='')].message"),
        Column("Applying", ".status.applying", wide=True),
    ),
):
    """Runs a Job on each selected node, a few nodes at a time."""

    spec: PlanSpec
    status: PlanStatus = PlanStatus()
