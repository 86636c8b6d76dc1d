"""The `SYSTEM_UPGRADE_*` variables, which mean what they mean to system-upgrade-controller."""

import logging
import re
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from towline import Failure, is_label_value, parse_duration

PREFIX = "SYSTEM_UPGRADE_"

_CHOICES = {word.lower(): word for word in ("Always", "IfNotPresent", "Never", "Failed", "TerminatingOrFailed")}
_AnyCase = BeforeValidator(lambda text: _CHOICES.get(text.lower(), text))
_Count = Annotated[int, Field(ge=0, lt=2**31)]


class PlanSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True, validate_default=False)

    controller_name: str = "system-upgrade-controller"
    controller_namespace: str = "system-upgrade"
    job_active_deadline_seconds: _Count = 600
    job_active_deadline_seconds_max: _Count = 0
    job_backoff_limit: _Count = 2
    job_image_pull_policy: Annotated[Literal["Always", "IfNotPresent", "Never"], _AnyCase] = "IfNotPresent"
    job_kubectl_image: str = "rancher/kubectl:v1.30.3"
    job_kubectl_image_windows: str = ""
    job_privileged: bool = True
    job_ttl_seconds_after_finish: _Count = 900
    job_pod_replacement_policy: Annotated[Literal["TerminatingOrFailed", "Failed"], _AnyCase] = "TerminatingOrFailed"
    plan_polling_interval: Annotated[float, Field(gt=60), BeforeValidator(parse_duration)] = 900

    @field_validator("*", mode="wrap")
    @classmethod
    def _or_default(cls, value: Any, parse: Any, info: ValidationInfo) -> Any:
        name = str(info.field_name)
        default, text = cls.model_fields[name].default, str(value).strip()
        try:
            return parse(text) if text else default
        except ValidationError as error:
            fault = error.errors()[0]["msg"].removeprefix("Value error, ")
            logging.getLogger(__name__).warning("%s%s=%s: %s; using %s", PREFIX, name.upper(), text, fault, default)
            return default


@cache
def plan_settings() -> PlanSettings:
    """These two decide who gets root on the nodes and which Jobs are ours, so they have no fallback."""
    found = PlanSettings()
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", found.controller_namespace):
        raise Failure(f"{PREFIX}CONTROLLER_NAMESPACE: {found.controller_namespace!r} is not a namespace's name")
    if not is_label_value(found.controller_name):
        raise Failure(f"{PREFIX}CONTROLLER_NAME: {found.controller_name!r} cannot be the value of a label")
    return found
