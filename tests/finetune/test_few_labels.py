import numpy as np
import pytest

from finetune.scoring import probes
from tests import samples
from tests.commands import finetune, logged


def test_a_small_table_gets_enough_updates_a_fitted_head_and_the_frozen_baseline(files, pretrained, tmp_path, capsys):
    table = samples.write_table(tmp_path / "few.csv", samples.labelled(50))
    results = finetune(
        files,
        tmp_path / "run",
        init_from=pretrained,
        train_file=table,
        dev_file=None,
        test_file=files / "dev.csv",
        log_every=1,
    )
    flags, notices = (tmp_path / "run/run.flags").read_text(), capsys.readouterr().err
    assert results["step"] == logged(tmp_path / "run")[-1]["step"] >= 100 and "--fit_head=true" in flags
    assert logged(tmp_path / "run")[0]["loss"] < 0.9 * np.log(2)  # The layer starts at a quarter of its fit.
    assert min(results["test"]["accuracy"], results["frozen"]["test"]["accuracy"]) > 0.7
    assert "frozen encoder" in notices and "Weights: the start or the last step" in notices


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_a_probe_fits_features_on_any_scale_and_labels_that_no_example_has(scale):
    classes = np.arange(40) % 2 * 2
    features = scale * (5 + np.eye(3)[classes] + 0.05 * np.random.default_rng(0).standard_normal((40, 3)))

    def outputs(linear):
        return features @ linear[0].T + linear[1]

    assert (outputs(probes.softmax(features, classes, 4)).argmax(axis=1) == classes).all()
    assert ((outputs(probes.logistic(features, applies := np.eye(4, dtype=bool)[classes])) > 0) == applies).all()
    np.testing.assert_allclose(outputs(probes.ridge(features, classes[:, None] + 100.0))[:, 0], classes + 100, atol=0.3)
