"""The config's `kubernetes` section, which only `adaptive render` reads. Kubernetes' own patterns keep values data."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool

from adaptive.yamlfile import Count, Section, matching

DnsLabel = Annotated[
    str, AfterValidator(matching(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", "lower-case letters, digits and dashes"))
]
# A Service is named after it, and KubeRay adds suffixes.
ServiceName = Annotated[
    str, AfterValidator(matching(r"[a-z]([a-z0-9-]{0,45}[a-z0-9])?", "up to 47 lower-case letters, digits and dashes"))
]
ObjectName = Annotated[str, AfterValidator(matching(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", "a Kubernetes name"))]
_WORD = r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?"


def _as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, int) else value


Labels = dict[
    Annotated[str, AfterValidator(matching(rf"([a-z0-9.-]{{1,253}}/)?{_WORD}", "a label's key"))],
    Annotated[str, BeforeValidator(_as_text), AfterValidator(matching(f"({_WORD})?", "a label's value"))],
]


class Kubernetes(Section):
    name: ServiceName = "adaptive-verify"
    namespace: DnsLabel = "adaptive-verify"
    image: Annotated[str, AfterValidator(matching(r"\w[\w./:@-]{0,511}", "an image's name"))] | None = None
    cpus: Count | None = None
    memory_gib: Count | None = None
    node_selector: Labels = Field(default_factory=dict)
    cache_gib: Count = 100
    cache_storage_class: ObjectName | None = None
    operator_namespace: DnsLabel = "ray-system"
    prometheus_operator: StrictBool = True
    monitoring_labels: Labels = Field(default_factory=dict)
    redis_address: Annotated[str, AfterValidator(matching(r"(rediss?://)?[\w.-]+:\d{1,5}", "HOST:PORT"))] | None = None
