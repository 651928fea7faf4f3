import json

import numpy as np
import pytest

RECIPE = {"epochs": 4, "learning_rate": 1e-2, "dropout": 0.1, "seq_length": 16}
# The recipe of a large table, with texts cut as Transformers cuts them.
RECIPE |= {"fit_head": False, "eval_every": 13, "truncation": "head"}


def assert_is_the_checkpoint_calibrated(run, step):
    from tests.commands import weights
    from tests.models import assert_close

    temperature = np.float32(json.loads((run / "metrics.json").read_text())["temperature"])
    trained = weights(run / f"checkpoints/step-{step:09d}")
    output = {name: trained[name] / temperature for name in ("classifier.weight", "classifier.bias")}
    assert_close(weights(run / "model"), trained | output, 0)


@pytest.fixture(scope="session")
def classifier(files, pretrained, tmp_path_factory):
    """The folder of a finished fine-tuning run."""
    from tests.commands import finetune

    folder = tmp_path_factory.mktemp("classifier")
    finetune(files, folder, init_from=pretrained, test_file=files / "train.csv", **RECIPE)
    return folder
