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
from maskwright.models import definition_files, neighbours
from maskwright.models.embedder import Embedder
from maskwright.models.heads import DISCRIMINATOR, EMBEDDER, MASKED_LM, Head
from maskwright.models.layers import Embedding, Scope
from maskwright.models.spec import TRAINED_ON, ModelSpec
from maskwright.models.weights import Tensors, as_safetensors
from maskwright.runtime import tf

EMBEDDINGS = ("words.", "positions.", "types.", "embedding_norm.")  # how their variables' names begin
_WORDS = "words.weight"
Counterpart = Callable[["tf.Variable"], "tf.Variable | None"]  # a weight to a variable of its shape, such as a slot


def _itself(variable: tf.Variable) -> tf.Variable:
    return variable


@dataclasses.dataclass(frozen=True)
class Parameter:
    variable: tf.Variable
    depth: int  # 0 in the head, 1 in the top layer, and highest in the embeddings
    decays: bool  # whether weight decay applies, which it does not to biases and norms
    hidden_matrix: bool  # whether it is a projection inside a layer, which Muon can train
    pace: float = 1.0  # a factor on the learning rate


@dataclasses.dataclass(frozen=True)
class Loaded:
    """The layers in which a model and the weights that it loaded differ, by Transformers' names."""

    new: list[str]  # parts of the head that the weights lack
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
        """Build the model with random weights, except for the `shared` ones."""
        self.spec, self.family, self.dtype = spec, spec.family, tf.as_dtype(dtype)
        self.head, self.architecture = head, self.family.name + self.family.suffixes.get(head, head.suffix)
        if not head.output_name and head not in (*self.family.heads, EMBEDDER):
            raise UserError(f"A {spec.config['model_type']} model can only be fine-tuned. Use `finetune.run`.")
        self._names = {"projections.{}": "{}_Dense/linear", **self.family.names}
        if head.output_name:
            self._names["classifier"] = self.family.output_names.get(head, head.output_name)
        scope = Scope(self.dtype, seed, spec.config["initializer_range"], variables=dict(shared or {}))
        if head is EMBEDDER:
            assert spec.definition
            self.network: Any = Embedder(scope, self.family.encoder(scope, spec.shape), spec.definition)
        else:
            self.network = self.family.network(head, scope, spec.shape)
        self.variables = scope.variables
        if spec.config.get(neighbours.CONFIG_KEY):
            neighbours.start({k: v for k, v in self.variables.items() if k not in (shared or {})}, spec.shape)
        self.size = sum(variable.shape.num_elements() for variable in self.variables.values())
        self.lacking: list[str] = []  # the variables that the last weights to be loaded had no values for
        self.carried: Tensors = {}  # loaded weights that are saved again without being used, such as a pooler
        # A classifier's outputs are learned in this unit and stored without it. A power of two keeps that exact.
        self.output_unit = 1.0
        self.paces: dict[str, float] = {}  # `Parameter.pace` by variable, where it is not 1
        self._narrowed: dict[str, Embedding] = {}

    def narrow(self, ids: np.ndarray) -> None:
        """Let only these tokens' embeddings learn from now on. The whole table is still saved and loaded."""
        self._narrowed[_WORDS] = words = self.network.encoder.words
        self.variables[_WORDS] = words.narrow(np.flatnonzero(np.bincount(ids)))

    def divide_logits(self, temperature: float) -> None:
        """Fold a temperature into the output layer, so that every program that runs the model applies it."""
        for variable in (self.variables[f"classifier.{leaf}"] for leaf in ("weight", "bias")):
            variable.assign(variable.numpy() / np.float32(temperature))

    def parameters(self) -> list[Parameter]:
        layers, found = self.spec.shape["num_hidden_layers"], []
        for name, variable in self.variables.items():
            depth = layers + 1 if name.startswith((*EMBEDDINGS, "widen.", "distance", "convolution")) else 0
            depth = layers - int(name.split(".")[1]) if name.startswith("layers.") else depth
            decays = variable.shape.rank > 1 and "bias" not in name
            is_hidden = decays and variable.shape.rank == 2 and "layers." in name
            found.append(Parameter(variable, depth, decays, is_hidden, self.paces.get(name, 1.0)))
        return found

    def stored_names(self, name: str) -> list[str]:
        """Return Transformers' names for one of our variables."""
        layer, _, leaf = name.rpartition(".")
        theirs = self._names[re.sub(r"\d+", "{}", layer)]
        numbers = re.findall(r"\d+", layer)
        return [f"{part.format(*numbers)}.{leaf}" for part in ([theirs] if isinstance(theirs, str) else theirs)]

    def stored_shapes(self, value_of: Counterpart = _itself) -> dict[str, tuple[int, ...]]:
        """Return the shapes of the weights, or of their counterparts, under Transformers' names."""
        shapes: dict[str, tuple[int, ...]] = {}
        for name, variable in self._counterparts(value_of).items():
            rows, *rest = (self._narrowed[name].weight if name in self._narrowed else variable).shape
            shapes |= dict.fromkeys(names := self.stored_names(name), (rows // len(names), *rest))
        return shapes

    def stored_values(self, value_of: Counterpart = _itself) -> Iterator[np.ndarray]:
        """Yield the values that go with `stored_shapes`. A counterpart is 0 in embeddings that do not learn."""
        for name, variable in self._counterparts(value_of).items():
            values = (variable * self._unit(name)).numpy()
            if table := self._narrowed.get(name):
                whole = table.weight.numpy() if variable is table.learning else np.zeros(table.weight.shape, np.float32)
                values, learned = np.array(whole), values
                values[table.learning_ids] = learned
            yield from np.split(values, len(self.stored_names(name)))

    def export(self, value_of: Counterpart = _itself) -> Tensors:
        return dict(zip(self.stored_shapes(value_of), self.stored_values(value_of), strict=True))

    def assign(self, tensors: Tensors, value_of: Counterpart = _itself) -> list[str]:
        """Set the variables from tensors such as `export` gives, and return the names of those that are lacking."""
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
            if (table := self._narrowed.get(name)) and variable is table.learning:
                table.weight.assign(values)
            variable.assign(values[table.learning_ids] if table else values)
        return missing

    def load(self, tensors: Tensors) -> Loaded:
        """Take stored weights, which must hold the whole encoder."""
        prefix = self.family.prefix + "."
        pooler = [f"{prefix}pooler.dense.{leaf}" for leaf in ("weight", "bias")]  # it belongs to the classifier
        self.lacking = self.assign(tensors)
        missing = [self.stored_names(name)[0] for name in self.lacking]
        needed = (prefix, *self.subfolders)
        if lacking := [name for name in missing if name.startswith(needed) and name not in pooler]:
            raise UserError(
                f"The weights lack {lacking[0]} and {len(lacking) - 1} more of the encoder that config.json describes. "
                "Use the config that was saved with these weights."
            )
        own = {stored for name in self.variables for stored in self.stored_names(name)}
        carried = [*pooler, *(name for name in tensors if name.startswith(self.subfolders))]
        if self.head in (MASKED_LM, DISCRIMINATOR, EMBEDDER):
            self.carried |= {name: tensors[name] for name in carried if name in tensors and name not in own}
        unused = tensors.keys() - own - {*self.carried, *self.family.ignored_weights}
        return Loaded(_layers(missing), _layers(sorted(unused)))

    def files(self) -> dict[str, storage.Content]:
        """Return the files of a folder that Transformers loads. config.json comes last, and marks a whole one."""
        spec = self.spec
        config = {"architectures": [self.architecture], **spec.config, "dtype": "float32"}
        shapes, more = self.stored_shapes(), dict(self.carried)
        if "decoder.weight" in self.variables and (twin := f"{self.family.names['decoder']}.bias") not in shapes:
            # Transformers unties the bias along with the embeddings, and wants it in both places.
            more |= {twin: self.variables["output.bias"].numpy()} if "output.bias" in self.variables else {}
        shapes |= {name: tensor.shape for name, tensor in more.items()}

        def weights(folder: str) -> Iterator[bytes]:
            here = {name: name.rpartition("/")[2] for name in shapes if name.rpartition("/")[0] == folder}
            values = zip(shapes, itertools.chain(self.stored_values(), more.values()), strict=True)
            return as_safetensors({here[key]: shapes[key] for key in here}, (x for name, x in values if name in here))

        definition = spec.definition and dataclasses.replace(spec.definition, length=spec.text_length)
        return {
            **spec.tokenizer.files(spec.text_length, spec.has_token_types, self.family.padding_side),
            **(definition_files.files(definition, spec.shape["hidden_size"]) if definition else {}),
            **{storage.join(folder, "model.safetensors"): weights(folder) for folder in (*self.subfolders, "")},
            **({TRAINED_ON: spec.trained_on} if spec.trained_on else {}),
            "config.json": storage.json_bytes(config),
        }

    @property
    def subfolders(self) -> tuple[str, ...]:
        """The subfolders that have a weights file of their own. Those weights' names begin with the subfolder's."""
        return tuple(self.spec.definition.projections) if self.spec.definition else ()

    def files_with_card(
        self, settings: Settings, step: int, results: Mapping[str, float]
    ) -> dict[str, storage.Content]:
        """Return `files` and a model card, which names no path and quotes nothing from the data."""
        repo, shape, embeds = self.spec.repo, self.spec.shape, self.head is EMBEDDER
        base = repo.location if repo and repo.on_hub else None
        table = "| Measure | Value |\n|---|---|" + "".join(f"\n| {k} | {round(v, 4):,} |" for k, v in results.items())
        card = _CARD.format(
            model=self,
            shape=shape,
            step=step,
            base_model=f'base_model: "{base}"\n' if base else "",
            origin=f"`{base}`" if base else "an earlier model" if repo else "random weights",
            loading=_EMBEDDING if embeds else _LOADING.format(loader=f"AutoModel{self.head.suffix}"),
            library="sentence-transformers" if embeds else "transformers",
            results=table if results else "It was not evaluated at this step.",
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
_CARD = """---
library_name: {library}
pipeline_tag: {model.head.pipeline_tag}
tags: [maskwright]
{base_model}---

# {model.architecture}

{shape[num_hidden_layers]} layers of width {shape[hidden_size]}, with {model.size:,} parameters and \
{model.spec.tokenizer.size:,} vocabulary entries.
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
