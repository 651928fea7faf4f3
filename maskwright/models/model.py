"""A built model: its variables, and their translation to and from a Transformers folder with a model card."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from maskwright import storage
from maskwright.errors import UserError
from maskwright.flags import Settings
from maskwright.models import neighbours
from maskwright.models.embedder import Embedder
from maskwright.models.heads import DISCRIMINATOR, EMBEDDER, MASKED_LM, Head
from maskwright.models.layers import Narrowed, Scope
from maskwright.models.spec import ModelSpec
from maskwright.models.weights import Tensors, as_safetensors
from maskwright.runtime import tf

EMBEDDINGS = ("words.", "positions.", "types.", "embedding_norm.")  # how their variables' names begin
_WORDS = "words.weight"
Counterpart = Callable[["tf.Variable"], "tf.Variable | None"]  # shaped like a weight, such as an optimizer's slot


def _itself(variable: tf.Variable) -> tf.Variable:
    return variable


@dataclasses.dataclass(frozen=True)
class Parameter:
    variable: tf.Variable
    depth: int  # 0 in the head, 1 in the top layer, and most in the embeddings
    decays: bool  # biases and norms don't
    hidden_matrix: bool  # a projection inside a layer
    pace: float = 1.0  # times the learning rate


@dataclasses.dataclass(frozen=True)
class Loaded:
    """What became of some weights, by Transformers' names of layers."""

    new: list[str]  # parts of the head that they had nothing for
    unused: list[str]


class Model:
    def __init__(
        self,
        spec: ModelSpec,
        head: Head,
        dtype: tf.DType | str = "float32",
        seed: int = 0,
        shared: Mapping[str, tf.Variable] | None = None,
    ) -> None:
        """Build it with random weights, except for the `shared` ones."""
        self.spec = spec
        self.family = spec.family
        self.head, self.architecture = head, self.family.name + self.family.suffixes.get(head, head.suffix)
        if not head.output_name and head not in (*self.family.heads, EMBEDDER):
            raise UserError(f"A {spec.config['model_type']} model can only be fine-tuned. Use `finetune.run`.")
        self.dtype = tf.as_dtype(dtype)
        scope = Scope(self.dtype, seed, variables=dict(shared or {}))
        if head is EMBEDDER:
            assert spec.definition
            self.network: Any = Embedder(scope, self.family.encoder(scope, spec.shape), spec.definition)
        else:
            self.network = self.family.network(head, scope, spec.shape)
        self.variables = scope.variables
        if spec.config.get(neighbours.CONFIG_KEY):
            neighbours.start({k: v for k, v in self.variables.items() if k not in (shared or {})}, spec.shape)
        self.size = sum(variable.shape.num_elements() for variable in self.variables.values())
        self.carried: Tensors = {}
        # A classifier's outputs are learned in this unit and stored without it. A power of two keeps that exact.
        self.output_unit = 1.0
        self.paces: dict[str, float] = {}  # of the variables that do not learn at the usual rate
        self._narrowed: dict[str, Narrowed] = {}

    def narrow(self, ids: np.ndarray) -> None:
        """From here on, only these tokens' embeddings learn. What is stored keeps its shape."""
        words = self.network.encoder.words
        words.narrowed = self._narrowed[_WORDS] = Narrowed(words.weight, np.flatnonzero(np.bincount(ids)))
        self.variables[_WORDS] = words.narrowed.rows

    def parameters(self) -> list[Parameter]:
        layers = self.spec.shape["num_hidden_layers"]

        def depth(name: str) -> int:
            if name.startswith("layers."):
                return layers - int(name.split(".")[1])
            return layers + 1 if name.startswith((*EMBEDDINGS, "widen.", "distance", "convolution")) else 0

        def parameter(name: str, variable: tf.Variable) -> Parameter:
            decays = variable.shape.rank > 1 and "bias" not in name
            is_hidden = decays and variable.shape.rank == 2 and "layers." in name
            return Parameter(variable, depth(name), decays, is_hidden, self.paces.get(name, 1.0))

        return [parameter(*named) for named in self.variables.items()]

    def stored_names(self, name: str) -> list[str]:
        """Transformers' names for one of our variables."""
        layer, _, leaf = name.rpartition(".")
        theirs = self.family.stored_layers(self.head)[re.sub(r"\d+", "{}", layer)]
        numbers = re.findall(r"\d+", layer)
        return [f"{part.format(*numbers)}.{leaf}" for part in ([theirs] if isinstance(theirs, str) else theirs)]

    def stored_shapes(self, value_of: Counterpart = _itself) -> dict[str, tuple[int, ...]]:
        """Of the weights, or their counterparts, under Transformers' names."""
        whole = {name: narrowed.table for name, narrowed in self._narrowed.items()}
        shapes = {name: whole.get(name, variable).shape for name, variable in self._counterparts(value_of).items()}
        return {
            stored: (shape[0] // len(self.stored_names(name)), *shape[1:])
            for name, shape in shapes.items()
            for stored in self.stored_names(name)
        }

    def stored_values(self, value_of: Counterpart = _itself) -> Iterator[np.ndarray]:
        """In the same order, one at a time."""
        for name, variable in self._counterparts(value_of).items():
            narrowed = self._narrowed.get(name)
            values = narrowed.whole(variable) if narrowed else (variable * self._unit(name)).numpy()
            yield from np.split(values, len(self.stored_names(name)))

    def export(self, value_of: Counterpart = _itself) -> Tensors:
        return dict(zip(self.stored_shapes(value_of), self.stored_values(value_of), strict=True))

    def assign(self, tensors: Tensors, value_of: Counterpart = _itself) -> list[str]:
        """The reverse of `export`. Returns the variables that the tensors have nothing for."""
        missing, shapes = [], self.stored_shapes(value_of)
        for name, variable in self._counterparts(value_of).items():
            names = self.stored_names(name)
            if not all(stored in tensors for stored in names):
                missing.append(name)
                continue
            for stored in names:
                if tensors[stored].shape != (expected := shapes[stored]):
                    raise UserError(
                        f"The weight {stored} has shape {tensors[stored].shape}, but config.json implies {expected}. "
                        "Use the config that was saved with these weights."
                    )
            values = np.concatenate([tensors[stored] for stored in names]) / self._unit(name)
            variable.assign(values[self._narrowed[name].ids] if name in self._narrowed else values)
        return missing

    def load(self, tensors: Tensors) -> Loaded:
        """Take stored weights, which must hold the whole encoder."""
        prefix = self.family.prefix + "."
        missing = [self.stored_names(name)[0] for name in self.assign(tensors)]
        needed = (prefix, *self.subfolders)
        if lacking := [name for name in missing if name.startswith(needed) and name not in self.family.carried]:
            raise UserError(
                f"The weights lack {lacking[0]} and {len(lacking) - 1} more of the encoder that config.json describes. "
                "Use the config that was saved with these weights."
            )
        own = {stored for name in self.variables for stored in self.stored_names(name)}
        carried = [*self.family.carried, *(name for name in tensors if name.startswith(self.subfolders))]
        if self.head in (MASKED_LM, DISCRIMINATOR, EMBEDDER):
            self.carried |= {name: tensors[name] for name in carried if name in tensors and name not in own}
        return Loaded(_layers(missing), _layers(sorted(tensors.keys() - own - {*self.carried, *self.family.idle})))

    def files(self) -> dict[str, storage.Content]:
        """A folder that Transformers loads. config.json comes last, so that it marks a whole one."""
        spec = self.spec
        config = {"architectures": [self.architecture], **spec.config, "dtype": "float32"}
        shapes, more = self.stored_shapes(), dict(self.carried)
        if "decoder.weight" in self.variables and (twin := f"{self.family.decoder}.bias") not in shapes:
            # Transformers unties the bias along with the embeddings, and wants it in both places.
            more |= {twin: self.variables["output.bias"].numpy()} if "output.bias" in self.variables else {}
        shapes |= {name: tensor.shape for name, tensor in more.items()}

        def weights(folder: str) -> Iterator[bytes]:
            def is_here(name: str) -> bool:
                return name.rpartition("/")[0] == folder

            values = zip(shapes, itertools.chain(self.stored_values(), more.values()), strict=True)
            own = {name.rpartition("/")[2]: shape for name, shape in shapes.items() if is_here(name)}
            return as_safetensors(own, (value for name, value in values if is_here(name)))

        definition = spec.definition and dataclasses.replace(spec.definition, length=spec.text_length)
        return {
            **spec.tokenizer.files(spec.text_length, spec.has_token_types, self.family.padding_side),
            **(definition.files(spec.shape["hidden_size"]) if definition else {}),
            **{storage.join(folder, "model.safetensors"): weights(folder) for folder in (*self.subfolders, "")},
            "config.json": storage.json_bytes(config),
        }

    @property
    def subfolders(self) -> tuple[str, ...]:
        """Those with weights of their own, whose names begin with the folder's."""
        return tuple(self.spec.definition.projections) if self.spec.definition else ()

    def files_with_card(
        self, settings: Settings, step: int, results: Mapping[str, float]
    ) -> dict[str, storage.Content]:
        repo, shape = self.spec.repo, self.spec.shape
        base = repo.location if repo and repo.on_hub else None
        rows = [f"| {name} | {round(value, 4):,} |" for name, value in results.items()]
        card = _CARD.format(
            task=self.head.pipeline_tag,
            base_model=f'base_model: "{base}"\n' if base else "",
            architecture=self.architecture,
            num_hidden_layers=shape["num_hidden_layers"],
            hidden_size=shape["hidden_size"],
            size=self.size,
            entries=self.spec.tokenizer.size,
            step=step,
            origin=f"`{base}`" if base else "an earlier model" if repo else "random weights",
            loading=_EMBEDDING if self.head is EMBEDDER else _LOADING.format(loader=f"AutoModel{self.head.suffix}"),
            library="sentence-transformers" if self.head is EMBEDDER else "transformers",
            results="\n".join(["| Measure | Value |", "|---|---|", *rows])
            if rows
            else "It was not evaluated at this step.",
            recipe=settings.as_flagfile(free=False),
        )
        return {"README.md": card.encode(), **self.files()}

    def _counterparts(self, value_of: Counterpart) -> dict[str, tf.Variable]:
        return {name: found for name, own in self.variables.items() if (found := value_of(own)) is not None}

    def _unit(self, name: str) -> float:
        return self.output_unit if name.startswith("classifier.") else 1.0


def _layers(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name.rpartition(".")[0] for name in names))


_LOADING = """from transformers import {loader}, AutoTokenizer

folder = "path/to/this/folder"
tokenizer = AutoTokenizer.from_pretrained(folder)
model = {loader}.from_pretrained(folder)"""
_EMBEDDING = """from sentence_transformers import SentenceTransformer

model = SentenceTransformer("path/to/this/folder")"""
# It names no path and quotes nothing from the data.
_CARD = """---
library_name: {library}
pipeline_tag: {task}
tags: [maskwright]
{base_model}---

# {architecture}

{num_hidden_layers} layers of width {hidden_size}, with {size:,} parameters and {entries:,} vocabulary entries.
Trained with Maskwright for {step:,} steps, from {origin}.

## Loading

```python
{loading}
```

To train it further with Maskwright, give this folder as `--init_from`.

## Results on held-out data

{results}

## Recipe

```
{recipe}```

The training data is not described here. A model and its vocabulary can reveal parts of the text they learned from.
"""
