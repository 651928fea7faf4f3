import pytest

RECIPE = {"epochs": 4, "learning_rate": 1e-2, "dropout": 0.1, "seq_length": 16}
# The recipe of a large table, with texts cut as Transformers cuts them.
RECIPE |= {"fit_head": False, "eval_every": 13, "truncation": "head"}


@pytest.fixture(scope="session")
def classifier(files, pretrained, tmp_path_factory):
    """The folder of a finished fine-tuning run."""
    from tests.commands import finetune

    folder = tmp_path_factory.mktemp("classifier")
    finetune(files, folder, init_from=pretrained, test_file=files / "train.csv", **RECIPE)
    return folder
