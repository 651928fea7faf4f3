"""Write a model for serving: ONNX with a predict.py, or a SavedModel. Both take raw text."""

import contextlib
import dataclasses
import importlib.util
import itertools

import numpy as np

from finetune.data.examples import Examples, text_of
from finetune.data.texts import is_empty
from finetune.earlier_runs import examples_behind
from finetune.export.served import Served
from finetune.portable import onnx_folder
from finetune.serving.inputs import InputSettings, selector
from maskwright import outputs, runtime, storage
from maskwright.cli import Command
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.flags import REQUIRED, Topic, flag, rules
from maskwright.hub import Repo
from maskwright.training.run_folder import find_model

# The file that marks a whole export, what an unfinished one can leave, its extra, and the modules of that.
_FORMATS = {
    "savedmodel": ("saved_model.pb", r"variables|assets|assets\.extra|fingerprint\.pb", "export", ["tensorflow_text"]),
    "onnx": (
        "model.onnx",
        r"vocab\.txt|\d+_\w+|(tokenizer|.*config|modules).*\.json|trained_on\.bin",
        "onnx",
        ["onnxruntime", "tf2onnx"],
    ),
}
_AFTER_THE_CONFIG = r"|onnx|code|predict\.py|README\.md"  # Without an export's config.json, these are the user's own.
_CHECKED_TEXTS = 1000
_SAMPLES = (
    "Thank you!",
    "The tenant shall give the landlord sixty days' notice in writing before leaving the flat in Lisbon.",
    "Patients who took 75 mg of aspirin daily had fewer strokes, but bled more often than those on placebo.",
    "Why was my card declined at the airport, and when will the money come back?",
    "The film starts slowly, and its middle hour drags. Still, the last scene is worth the wait. " * 8,
)


class ExportSettings(InputSettings):
    essentials = ("model", "output_dir", "format", "int8")

    model: str = flag(REQUIRED, "A run's folder, a model, a checkpoint or a hub name.")
    output_dir: str = flag(REQUIRED, "A new folder. TensorFlow Serving wants its name to be a version number.")
    format: str = flag(
        "savedmodel", "ONNX comes with a predict.py, and runs without TensorFlow.", choices=tuple(_FORMATS)
    )
    int8: bool = flag(False, "For onnx: 8-bit weights, which are smaller and faster but a little less exact.")
    input: str | None = flag(None, "For onnx: texts to check it on. Default: the run's examples.", group="texts")
    seq_length: int | None = flag(
        None,
        "Tokens in a row. Default: as in fine-tuning, or else as many as the model has learned.",
        at_least=8,
        topic=Topic.MODEL,
    )
    pooling: str = flag(
        "mean",
        "For an encoder: the mean of its tokens' states, or the first. An embedding model has its own.",
        choices=("mean", "cls"),
    )

    def idle(self) -> dict[str, str | None]:
        reason = None if self.format == "onnx" else "without --format=onnx"
        return super().idle() | dict.fromkeys(rules(InputSettings) if reason else (), reason)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.int8 and self.format != "onnx":
            raise UserError("--int8 needs --format=onnx. Add that, or drop it.")


def export(settings: ExportSettings) -> None:
    folder, (last, others, extra, modules) = settings.output_dir, _FORMATS[settings.format]
    with outputs.locked(folder):
        if storage.exists(storage.join(folder, last)):
            raise UserError(
                f"--output_dir={folder} is not empty: it holds a whole export, and a server may be using it. "
                "Choose a new folder."
            )
        is_begun = settings.format == "onnx" and onnx_folder.KEY in Repo("", folder).json("config.json")
        outputs.refuse_others(folder, others + _AFTER_THE_CONFIG * is_begun)
        if missing := [name.replace("_", "-") for name in modules if not importlib.util.find_spec(name)]:
            raise UserError(
                f"Exporting needs {' and '.join(missing)}. Install the `{extra}` extra: "
                f"pip install '.[{extra}]', in Maskwright's checkout."
            )
        repo = find_model("model", settings.model)
        runtime.start_tensorflow()
        served = Served.open(repo, settings.seq_length, settings.pooling if settings.is_given("pooling") else None)
        if settings.format == "onnx":
            from finetune.export import onnx_model

            examples = _to_check(settings, repo, served)
            name, inputs = "ONNX model", onnx_model.write(served, folder, settings.int8, examples)
        else:
            from finetune.export import saved_model

            name, inputs = "SavedModel", saved_model.write(served, folder)
    print(f"The {name} is in {folder}. It takes {', '.join(inputs)}.")


def _to_check(settings: ExportSettings, repo: Repo, served: Served) -> Examples:
    """Return the user's texts, or else the run's own examples, with labels if they are held out."""
    if settings.input or settings.text:
        with contextlib.ExitStack() as keep:
            rows = selector(settings, {} if served.gives_vectors else repo.json("config.json"), keep)()
            texts = list(itertools.islice(itertools.filterfalse(is_empty, map(text_of, rows)), _CHECKED_TEXTS))
        if not texts:
            raise UserError("Every text to check the export on is empty. Give others, or drop --input.")
    else:
        data = None if served.gives_vectors else examples_behind(repo)
        if data and data.labels == served.predictor.decoder.labels:
            # A score on the training rows would mean nothing.
            own = data.splits.get("dev") or dataclasses.replace(data.splits["train"], targets=np.zeros(0))
            return own.take(range(0, len(own), -(-len(own) // _CHECKED_TEXTS)))
        say("The export is checked on a few English sentences. Give texts of your own as --input.")
        texts = [(_SAMPLES[3], text) if served.takes_pairs else text for text in _SAMPLES]
    return Examples.without_labels(texts)


COMMAND = Command(ExportSettings, export, __doc__)
