"""Write a SavedModel that takes raw text: a classifier's gives labels and scores, and an encoder's embeddings."""

import importlib.util

from maskwright import outputs, runtime, storage
from maskwright.cli import Command
from maskwright.errors import UserError
from maskwright.flags import REQUIRED, Settings, flag
from maskwright.training.run_folder import find_model

_BEFORE_THE_GRAPH = r"variables|assets|assets\.extra|fingerprint\.pb"


class ExportSettings(Settings):
    model: str = flag(REQUIRED, "A run's folder, a model, a checkpoint or a hub name.")
    output_dir: str = flag(REQUIRED, "A new folder. TensorFlow Serving wants its name to be a version number.")
    seq_length: int | None = flag(
        None, "Where texts are cut. Default: as in fine-tuning, or else the model's limit.", at_least=8
    )
    pooling: str = flag(
        "mean",
        "For an encoder: the mean of its tokens' states, or the first. An embedding model has its own.",
        choices=("mean", "cls"),
    )


def export(settings: ExportSettings) -> None:
    folder = settings.output_dir
    with outputs.locked(folder):
        if storage.exists(storage.join(folder, "saved_model.pb")):
            raise UserError(
                f"--output_dir={folder} is not empty: it holds a whole export, and a server may be using it. "
                "Choose a new folder."
            )
        outputs.refuse_others(folder, _BEFORE_THE_GRAPH)
        if not importlib.util.find_spec("tensorflow_text"):
            raise UserError(
                "Exporting needs tensorflow-text. Install the `export` extra: pip install 'maskwright[export]'."
            )
        repo = find_model("model", settings.model)
        runtime.start_tensorflow()
        from finetune.serving import saved_model

        pooling = settings.pooling if settings.is_given("pooling") else None
        inputs = saved_model.write(repo, folder, settings.seq_length, pooling)
    print(f"The SavedModel is in {folder}. It takes {', '.join(inputs)}.")


COMMAND = Command(ExportSettings, export, __doc__)

if __name__ == "__main__":
    COMMAND.main()
