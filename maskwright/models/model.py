"""A built model: its variables, and their translation to and from a Transformers folder."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping

import numpy as np
import safetensors.numpy
import tensorflow as tf

from maskwright import storage
from maskwright.errors import UserError
from maskwright.models import neighbours
from maskwright.models.blueprint import Blueprint
from maskwright.models.scope import Scope
from maskwright.models.weights import Tensors

EMBEDDINGS = ("words.", "positions.", "types.", "embedding_norm.")  # how their variables' names begin


@dataclasses.dataclass(frozen=True)
class Parameter:
    variable: tf.Variable
    depth: int  # 0 in the head, 1 in the top layer, and most in the embeddings
    decays: bool  # biases and norms don't


@dataclasses.dataclass(frozen=True)
class Loaded:
    """What became of some weights, by Transformers' names of layers."""

    new: list[str]  # parts of the head that they had nothing for
    unused: list[str]


class Model:
    def __init__(
        self,
        blueprint: Blueprint,
        head: str,
        dtype: tf.DType = tf.float32,
        seed: int = 0,
        shared: Mapping[str, tf.Variable] | None = None,
    ) -> None:
        """Build it with random weights, but for the `shared` ones. `head` is a key of the family's heads."""
        self.blueprint = blueprint
        self.family = blueprint.family
        self.head_name = head
        if head not in self.family.heads:
            raise UserError(f"A {blueprint.config['model_type']} model can only be fine-tuned. Use `finetune.run`.")
        self.head = self.family.heads[head]
        self.dtype = dtype
        scope = Scope(dtype, seed, variables=dict(shared or {}))
        self.network = self.head.build(scope, blueprint.shape)
        self.variables = scope.variables
        if blueprint.config.get(neighbours.CONFIG_KEY):
            neighbours.start({k: v for k, v in self.variables.items() if k not in (shared or {})}, blueprint.shape)
        self.size = sum(variable.shape.num_elements() for variable in self.variables.values())
        self.carried: Tensors = {}
        # A classifier's outputs are learned in this unit and stored without it. A power of two keeps that exact.
        self.output_unit = 1.0

    def parameters(self) -> list[Parameter]:
        layers = self.blueprint.shape["num_hidden_layers"]

        def depth(name: str) -> int:
            if name.startswith("layers."):
                return layers - int(name.split(".")[1])
            return layers + 1 if name.startswith((*EMBEDDINGS, "widen.")) else 0

        return [
            Parameter(v, depth(name), v.shape.rank > 1 and "bias" not in name) for name, v in self.variables.items()
        ]

    def stored_names(self, name: str) -> list[str]:
        """Transformers' names for one of our variables."""
        layer, _, leaf = name.rpartition(".")
        theirs = self.family.names[re.sub(r"\d+", "{}", layer)]
        numbers = re.findall(r"\d+", layer)
        return [f"{part.format(*numbers)}.{leaf}" for part in ([theirs] if isinstance(theirs, str) else theirs)]

    def export(self, value_of: Callable[[tf.Variable], tf.Variable] = lambda variable: variable) -> Tensors:
        """The weights, or something shaped like each, under Transformers' names."""
        tensors: Tensors = {}
        for name, variable in self.variables.items():
            names = self.stored_names(name)
            values = value_of(variable).numpy()
            values *= self._unit(name)
            tensors.update(zip(names, np.split(values, len(names)), strict=True))
        return tensors

    def assign(self, tensors: Tensors, value_of: Callable[[tf.Variable], tf.Variable] = lambda v: v) -> list[str]:
        """The reverse of `export`. Returns the variables that the tensors have nothing for."""
        missing = []
        for name, variable in self.variables.items():
            names = self.stored_names(name)
            if not all(stored in tensors for stored in names):
                missing.append(name)
                continue
            expected = (variable.shape[0] // len(names), *variable.shape[1:])
            for stored in names:
                if tensors[stored].shape != expected:
                    raise UserError(
                        f"The weight {stored} has shape {tensors[stored].shape}, but config.json implies {expected}. "
                        "Use the config that was saved with these weights."
                    )
            value_of(variable).assign(np.concatenate([tensors[stored] for stored in names]) / self._unit(name))
        return missing

    def load(self, tensors: Tensors) -> Loaded:
        """Take stored weights, which must hold the whole encoder."""
        prefix = self.family.prefix + "."
        missing = [self.stored_names(name)[0] for name in self.assign(tensors)]
        if lacking := [name for name in missing if name.startswith(prefix) and name not in self.family.carried]:
            raise UserError(
                f"The weights lack {lacking[0]} and {len(lacking) - 1} more of the encoder that config.json describes. "
                "Use the config that was saved with these weights."
            )
        own = {stored for name in self.variables for stored in self.stored_names(name)}
        carried = self.family.carried if self.head_name != "classifier" else ()
        self.carried = {name: tensors[name] for name in carried if name in tensors}
        return Loaded(_layers(missing), _layers(sorted(tensors.keys() - own - self.carried.keys())))

    def files(self) -> dict[str, bytes]:
        """A folder that Transformers loads. config.json comes last, so that it marks a whole one."""
        blueprint = self.blueprint
        config = {"architectures": [self.head.architecture], **blueprint.config, "dtype": "float32"}
        return {
            **blueprint.tokenizer.files(blueprint.text_length, blueprint.has_token_types, self.family.padding_side),
            "model.safetensors": safetensors.numpy.save(self.export() | self.carried, {"format": "pt"}),
            "config.json": storage.json_bytes(config),
        }

    def _unit(self, name: str) -> float:
        return self.output_unit if name.startswith("classifier.") else 1.0


def _layers(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name.rpartition(".")[0] for name in names))
