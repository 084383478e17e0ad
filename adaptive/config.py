"""The YAML config of a deployment."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, StrictBool, ValidationInfo, field_validator, model_validator

from adaptive.draft import BUNDLED_DRAFT, TARGET_MODEL
from adaptive.errors import Refusal
from adaptive.gpus import GPUS
from adaptive.kubernetes_config import DnsLabel, Kubernetes
from adaptive.loopback import is_loopback
from adaptive.policy_name import PolicyName
from adaptive.yamlfile import Count, Section, YamlFile, canonical

Options = dict[str, JsonValue]

# `vllm serve` options that something else decides here.
SET_ELSEWHERE = {
    "model": "use the top-level `model`",
    "speculative_config": "use the top-level `speculation`",
    "host": "use `ingress.host`",
    "port": "use `ingress.port`",
    "api_key": "set ADAPTIVE_API_KEY in the environment, where it stays out of files and logs",
    "config": "write that file's options under `engine`",
    "root_path": "the API is always at /v1",
    "disable_log_stats": "the metrics need vLLM's statistics",
    "uds": "Serve's ingress listens on TCP only",
    "ssl_keyfile": "terminate TLS in front of the ingress",
    "ssl_certfile": "terminate TLS in front of the ingress",
}
# vLLM's defaults suit a data-centre GPU.
CPU_ENGINE_DEFAULTS: Options = {"max_num_seqs": 32, "max_num_batched_tokens": 512}
GPU_MAX_NUM_SEQS = 256
EXTENSION = "adaptive.engine.extension.AdaptiveExtension"
# Ours, and secrets: a config is copied into manifests and Ray's store.
NOT_FOR_A_CONFIG = re.compile(r"^ADAPTIVE_(?!CPU_THREADS$)|(TOKEN|KEY|KEY_ID)$|SECRET|PASSWORD", re.IGNORECASE)


class Replicas(Section):
    min: Count
    max: Count
    up_after_seconds: Annotated[float, Field(ge=0)] = 30
    down_after_seconds: Annotated[float, Field(ge=0)] = 600

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min > self.max:
            raise ValueError("min is above max")
        return self


class Ingress(Section):
    host: str = "127.0.0.1"
    port: Annotated[int, Field(strict=True, ge=1, le=65535)] = 8000
    allow_unauthenticated: StrictBool = False
    max_queued_requests: Count | None = None
    max_request_mb: Count = 32
    drain_seconds: Annotated[float, Field(ge=0, le=86400)] = 300
    session_affinity: StrictBool = False

    def check_exposure(self, host: str, has_api_key: bool) -> None:
        if not (is_loopback(host) or has_api_key or self.allow_unauthenticated):
            raise Refusal(
                f"Listening on {host} with no API key would open the model to the network. "
                "Set ADAPTIVE_API_KEY, or `ingress.allow_unauthenticated: true` in the config."
            )


class StoreConfig(Section):
    kind: Literal["sqlite", "kubernetes"] = "sqlite"
    directory: Path | None = None
    namespace: DnsLabel = "default"
    name: DnsLabel = "adaptive-verify"


class Config(Section):
    model: Annotated[str, Field(min_length=1)]
    device: Literal["cpu", "cuda", "rocm"]
    gpu: str | None = None
    replicas: Replicas = Replicas(min=1, max=1)
    policy: PolicyName = "learned"
    max_time_per_token_ms: Annotated[float, Field(gt=0)] | None = None
    stall_seconds: Annotated[float, Field(ge=5)] = 120
    speculation: Options | None = None
    engine: Options = Field(default_factory=dict)
    environment: dict[str, str] = Field(default_factory=dict)
    ingress: Ingress = Ingress()
    store: StoreConfig = StoreConfig()
    kubernetes: Kubernetes = Kubernetes()

    @field_validator("gpu")
    @classmethod
    def _known_gpu(cls, name: str | None, info: ValidationInfo) -> str | None:
        fitting = [known for known, gpu in GPUS.items() if gpu.device == info.data.get("device")]
        if name is not None and name.upper() not in fitting:
            raise ValueError(f"for this device, use one of {', '.join(fitting)}" if fitting else "the CPU needs none")
        return name and name.upper()

    @field_validator("environment", mode="before")
    @classmethod
    def _variables(cls, variables: Any) -> Any:
        if not isinstance(variables, dict):
            return {} if variables is None else variables
        for name, value in variables.items():
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", str(name)) or "\0" in str(value):
                raise ValueError(f"{name} can't be an environment variable")
            if NOT_FOR_A_CONFIG.search(name):
                raise ValueError(f"{name} must stay out of the config; set it in the real environment, or a Secret")
        return {name: str(int(value)) if isinstance(value, int) else value for name, value in variables.items()}

    @field_validator("replicas", mode="before")
    @classmethod
    def _fixed_count(cls, value: Any) -> Any:
        if isinstance(value, dict | Replicas):
            return value
        if type(value) is not int or value < 1:
            raise ValueError("expected a count of 1 or more, or {min: 1, max: 4}")
        return {"min": value, "max": value}

    @field_validator("engine", "ingress", "store", "kubernetes", mode="before")
    @classmethod
    def _empty_section(cls, value: Any) -> Any:
        return {} if value is None else value

    @field_validator("speculation", "engine")
    @classmethod
    def _underscored(cls, options: Options | None) -> Options | None:
        return options and {canonical(name): value for name, value in options.items()}

    @field_validator("engine")
    @classmethod
    def _ours_to_read(cls, options: Options) -> Options:
        for name, value in options.items():
            if name in SET_ELSEWHERE:
                raise ValueError(f"{name} can't be set here; {SET_ELSEWHERE[name]}")
            if (name.endswith("_parallel_size") or name == "max_num_seqs") and (type(value) is not int or value < 1):
                raise ValueError(f"{name} should be a whole number, 1 or more")
        return options

    @model_validator(mode="after")
    def _draft_fits(self) -> Self:
        if self.speculation and self.speculation.get("model") == "bundled" and "smollm2-135m" not in self.model.lower():
            raise ValueError(f"the bundled draft fits {TARGET_MODEL} only; set speculation.model to this model's draft")
        return self

    @model_validator(mode="after")
    def _policy_can_run(self) -> Self:
        if self.is_steered and self.engine.get("enable_batch_sharded_sampling"):
            raise ValueError("engine.enable_batch_sharded_sampling can't be used with our policies; remove it")
        if not self.is_steered and (self.policy != "learned" or self.max_time_per_token_ms):
            raise ValueError("policy and max_time_per_token_ms need `speculation`, with adaptive verification on")
        return self

    @property
    def is_adaptive(self) -> bool:
        return bool(self.speculation and self.speculation.get("enable_adaptive_verification", True))

    @property
    def is_steered(self) -> bool:
        """Whether our worker extension runs. Without it the replica is plain vLLM, as for baselines."""
        return self.engine_options.get("worker_extension_cls") not in (None, "")

    @property
    def engine_options(self) -> dict[str, Any]:
        """Everything that `vllm serve` would be given."""
        defaults = CPU_ENGINE_DEFAULTS if self.device == "cpu" else {"max_num_seqs": GPU_MAX_NUM_SEQS}
        options: dict[str, Any] = {"model": self.model, **defaults, **self.engine}
        if self.workers_per_replica > 1:
            # Inside an actor vLLM would pick Ray's executor, which may spread one replica over nodes.
            options.setdefault("distributed_executor_backend", "mp")
        if self.speculation:
            speculation = options["speculative_config"] = {"enable_adaptive_verification": True, **self.speculation}
            speculation.pop("sample_from_anchor", None)  # For preflight alone.
            if speculation.get("model") == "bundled":
                speculation["model"] = str(BUNDLED_DRAFT)
            if self.is_adaptive:
                options.setdefault("worker_extension_cls", EXTENSION)
        return options

    @property
    def workers_per_replica(self) -> int:
        workers = 1
        for kind in ("tensor", "pipeline", "data", "prefill_context"):
            workers *= int(str(self.engine.get(f"{kind}_parallel_size", 1)))
        return workers


DEFAULT_CONFIG = Config(
    model=TARGET_MODEL,
    device="cpu",
    speculation={"method": "dspark", "model": "bundled", "num_speculative_tokens": 7},
    engine={"max_model_len": 2048},
)


def load_config(path: Path | None) -> Config:
    return DEFAULT_CONFIG if path is None else YamlFile(path).read(Config)
