"""Learning from a fine-tuned teacher's outputs (Hinton et al. 2015), also on text that has no labels."""

import dataclasses
from typing import Any

import numpy as np

from finetune.data.examples import Examples
from finetune.data.raw_text import raw_texts
from finetune.data.texts import Text
from finetune.dataset import FOLDS, Dataset, Fold
from finetune.plan import Plan
from finetune.reading import read_dataset
from finetune.serving.predictor import Predictor
from finetune.settings import FinetuneSettings
from finetune.tasks.choosing import is_fine_tuned, task_of
from maskwright import storage
from maskwright.console import counted, log
from maskwright.errors import UserError
from maskwright.hardware.devices import Devices
from maskwright.models.spec import temperature_of
from maskwright.models.weights import fingerprint
from maskwright.storage.cache import CachedArrays
from maskwright.training.run_folder import find_model

_KEPT_TOGETHER = 4096  # texts, whose soft labels are one file


def read_for_student(settings: FinetuneSettings, seen: bytes) -> Dataset:
    """Return the examples as the teacher reads them, with its labels in its order, and the raw texts of `--corpus`."""
    if not is_fine_tuned(repo := find_model("teacher", settings.teacher or "")):
        raise UserError(f"{repo.flag} predicts no labels. Fine-tune it on these examples first, and give that run.")
    task, decoder = task_of(config := repo.json("config.json"))
    if "teacher" not in task.flags:
        raise UserError(
            f"{repo.flag} is a model for {task.name}, and only classes, labels, numbers and tags are taught."
        )
    if set(decoder.labels) != set(task.reader.labels_for(decoder.labels)):
        raise UserError(
            f"{repo.flag} lacks a B- or an I- tag, or has others. Fine-tune it here first, and give that run."
        )
    try:
        data = read_dataset(settings, config, seen)
    except UserError as error:
        raise UserError(f"{error} (The task, the labels and the default columns are those of {repo.flag}.)") from None
    raw = []
    if (corpus := settings.open_corpus()) or data.unlabelled:
        raw = raw_texts(data.splits["train"].texts, data.unlabelled, corpus, settings.corpus_texts or 0, data.scored)
    return dataclasses.replace(data, teacher=repo, raw_texts=raw)


def soft_labels(plan: Plan, devices: Devices, fold: Fold | None) -> list[np.ndarray] | None:
    """Return what any teacher says of each training text. A stopped run or another student finds it kept."""
    data, cluster = plan.data, plan.cluster
    if not data.teacher:
        return None
    repo = data.by_fold["teacher"][fold.index] if fold else data.teacher
    texts = data.splits["train"].texts + data.raw_texts
    own: tuple[Any, ...] = (fingerprint(repo), data.teacher.json("config.json"))
    sharpness, weight = plan.settings.teacher_temperature, plan.settings.baseline_weight
    own += (sharpness, weight, (fold or data).fingerprint(["train"])) * (sharpness != 1 or weight > 0)
    folder = storage.join(data.settings.cache_dir or data.settings.output_dir, "teacher")
    parts = [texts[at : at + _KEPT_TOGETHER] for at in range(0, len(texts), _KEPT_TOGETHER)]
    caches = [CachedArrays(folder, (own, part)) for part in parts]
    found = [cache.read(("values", "ends")) for cache in caches]
    shares = cluster.gather([at for at, arrays in enumerate(found) if not arrays])
    if missing := sorted({at for share in shares for at in share}):
        teacher = Predictor.load(repo, devices.rows_at_once(plan.settings), devices)
        if data.task.scorecard.has_logits:  # A fold's model is saved before the temperature is known.
            teacher.model.divide_logits(sharpness * (temperature_of(data.teacher) if fold else 1))
        second = _baseline_logits(fold or data, texts) if weight else None
        for at in counted(missing, total=len(missing), desc="The teacher labels", unit="part"):
            outputs = teacher.outputs(parts[at], cluster)
            if second is not None:
                outputs = outputs + weight / sharpness * second[at * _KEPT_TOGETHER :][: len(outputs)]
            each = data.decoder.soft_labels(outputs)
            values, ends = found[at] = [np.concatenate(each), np.cumsum(list(map(len, each)))]
            if not np.isfinite(values).all():
                raise UserError(f"The outputs of {data.teacher.flag} are not finite. Give --precision=float32.")
            if cluster.is_chief:
                caches[at].write({"values": values, "ends": ends})
    log(f"The teacher's outputs for {len(texts):,} texts are {'kept in' if missing else 'read from'} {folder}")
    labels, count = [one for values, ends in found for one in np.split(values, ends[:-1])], len(data.splits["train"])
    return labels[:count] * data.repeats + labels[count:]


def _baseline_logits(data: Dataset, texts: list[Text]) -> np.ndarray | None:
    """TF-IDF's opinion of the texts. It makes other mistakes than a small encoder does, so the two teach better."""
    raw = Examples.without_labels(texts)
    return (data.task.scorecard.baseline({"train": data.splits["train"], "raw": raw}, data.decoder) or {}).get("raw")


def beside_teacher(plan: Plan, student: Predictor) -> dict[str, Any]:
    """Return the keys of metrics.json that put a student by its teacher. Both are timed in float32 on one device."""
    if not (data := plan.data).teacher:
        return {}
    teacher = Predictor.load(data.teacher, size := student.forward.batch_size)
    models = {"student": Predictor.of(student.model, student.task, student.decoder, size), "teacher": teacher}
    known = [FOLDS] * ("teacher" in data.by_fold)  # It has learned those rows. Its own run has its score on them.
    outputs = {name: teacher.outputs(split.texts) for name, split in data.scored.items() if name not in known}
    return {
        "teacher": data.scores_of_another(outputs, plan.metric),
        "costs": {name: one.costs(data.sample_texts) for name, one in models.items()},
    }
