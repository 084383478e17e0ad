"""A confidence head as a safetensors file."""

import json
import pkgutil
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel

from adaptive.artifacts.fingerprint import EngineIdentity, Fingerprint
from adaptive.errors import Refusal
from adaptive.yamlfile import Mistake, validate

KEYS = {
    "weight": "confidence_head.proj.weight",
    "bias": "confidence_head.proj.bias",
    "temperatures": "confidence_head.temperatures",
}
FLOATS = {  # By name, since ml_dtypes takes longer to import than all the rest of a command.
    "F64": "numpy:float64",
    "F32": "numpy:float32",
    "F16": "numpy:float16",
    "BF16": "ml_dtypes:bfloat16",
    "F8_E4M3": "ml_dtypes:float8_e4m3fn",
    "F8_E5M2": "ml_dtypes:float8_e5m2",
}
METADATA_KEY = "adaptive_verify"  # Only one, as safetensors writes several in no fixed order.


class Metadata(BaseModel):
    format_version: Literal[1] = 1
    fingerprint: Fingerprint | None = None


def is_key(name: str, key: str) -> bool:
    return name == key or name.endswith("." + key)


def refuse_pickle(start: bytes) -> None:
    if start.startswith((b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")) and start[8:] != b"{":
        raise Refusal("This is a pickle, which could run code when read. Save the head with safetensors.")


@dataclass(frozen=True)
class Head:
    tensors: dict[str, np.ndarray]  # `weight` [1, width], and perhaps `bias` [1] and `temperatures` [K].
    fingerprint: Fingerprint | None = None

    @classmethod
    def read(cls, content: bytes) -> Self:
        refuse_pickle(content[:9])
        try:
            stored = dict(safetensors.deserialize(content))
            header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
            metadata = validate(Metadata, json.loads((header.get("__metadata__") or {}).get(METADATA_KEY, "{}")))
        except (safetensors.SafetensorError, ValueError) as error:
            raise Refusal(f"Not a whole safetensors file; it may be truncated ({error}).") from None
        except Mistake as mistake:
            raise Refusal(f"The head's metadata is damaged, or from a later release: {mistake}") from None
        if scales := [name for name in stored if "confidence_head." in name and "scale" in name]:
            raise Refusal(f"The head is quantized ({scales[0]}). Multiply its scales in, and save it as plain floats.")
        tensors = {}
        for role, key in KEYS.items():
            names = sorted(name for name in stored if is_key(name, key))
            if len(names) > 1:
                raise Refusal(f"The file holds several heads: {', '.join(names)}. Keep one.")
            for name in names:
                tensor = stored[name]
                if tensor["dtype"] not in FLOATS:
                    raise Refusal(f"{name} is {tensor['dtype']}; a head is {', '.join(FLOATS)}.")
                dtype = pkgutil.resolve_name(FLOATS[tensor["dtype"]])
                with np.errstate(over="ignore", invalid="ignore"):
                    values = np.frombuffer(tensor["data"], dtype).astype(np.float32)
                if not np.isfinite(values).all():
                    raise Refusal(f"{name} holds NaN or infinite values.")
                tensors[role] = values.reshape(tensor["shape"])
        if "weight" not in tensors:
            raise Refusal(f"The file holds no tensor named {KEYS['weight']}, under any prefix.")
        return cls(tensors, metadata.fingerprint)

    def bound_to(self, engine: EngineIdentity) -> Head:
        """Checks that the head fits. One with no fingerprint takes the engine's."""
        shape = engine.head_shape()
        if self.fingerprint:
            engine.check("head", self.fingerprint)
        if ("bias" in self.tensors) != shape.has_bias:
            raise Refusal(
                "The file has no bias, and this draft's head needs one."
                if shape.has_bias
                else "The file has a bias, and this draft's head has none. Fit the head without one."
            )
        expected = {"weight": (1, shape.width), "bias": (1,), "temperatures": (engine.positions,)}
        for role, values in self.tensors.items():
            if values.shape != expected[role]:
                raise Refusal(f"{KEYS[role]} has shape {list(values.shape)}; this draft needs {list(expected[role])}.")
        if "temperatures" in self.tensors and self.tensors["temperatures"].min() < 1e-3:
            raise Refusal("Temperatures must be positive, and at least 0.001.")
        return replace(self, fingerprint=engine.fingerprint("head"))

    def to_bytes(self) -> bytes:
        tensors = {KEYS[role]: np.ascontiguousarray(values, np.float32) for role, values in self.tensors.items()}
        return safetensors.numpy.save(tensors, {METADATA_KEY: Metadata(fingerprint=self.fingerprint).model_dump_json()})
