"""SetFit on the examples that the flags of finetune.run name. It needs no dev split, so it trains on all of them."""

import json

import datasets
import numpy as np
import setfit
import torch

from finetune.plan import before_reading
from finetune.reading import read_dataset
from finetune.settings import FinetuneSettings
from maskwright.cli import Command

_PAIRS_PER_EXAMPLE = 20  # of each kind, as in its paper. Its library's default is every pair, which takes hours


def train(settings: FinetuneSettings) -> None:
    splits = read_dataset(before_reading(settings)).splits
    given = [splits[name] for name in ("train", "dev") if name in splits and not (name == "dev" and settings.dev_file)]
    columns = {
        "text": [text for one in given for text in one.texts],
        "label": np.concatenate([one.targets for one in given]),
    }
    model = setfit.SetFitModel.from_pretrained(settings.init_from)
    arguments = setfit.TrainingArguments(
        settings.output_dir, num_iterations=_PAIRS_PER_EXAMPLE, seed=settings.seed, save_strategy="no", report_to="none"
    )
    trainer = setfit.Trainer(model, arguments, datasets.Dataset.from_dict(columns))
    with torch.autocast("cpu", torch.bfloat16, enabled=settings.precision == "bfloat16", cache_enabled=False):
        trainer.train_embeddings(*trainer.dataset_to_parameters(trainer.train_dataset), args=arguments)
    trainer.train_classifier(*trainer.dataset_to_parameters(trainer.train_dataset), args=arguments)
    accuracy = np.mean(np.asarray(model.predict(splits["test"].texts)) == splits["test"].targets)
    print(json.dumps({"test": {"accuracy": accuracy}}))


if __name__ == "__main__":
    Command(FinetuneSettings, train, __doc__).main()
