"""Every command from Python. Each function takes its command's flags as keywords, and `flagfile` too.

A corpus or a table may also be a DataFrame, an Arrow table, a `datasets.Dataset` or a list.

A mistake raises `UserError`. Ctrl-C during training saves and raises `Interrupted`, and the same call resumes.
"""

import contextlib
import glob
import numbers
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import finetune.compare as _compare
import finetune.embed as _embed
import finetune.export as _export
import finetune.predict as _predict
import finetune.retrieve as _retrieve
import finetune.run as _finetune
import finetune.search as _search
import finetune.suggest as _suggest
import maskwright.fit as _fit
import pretrain.evaluate as _evaluate
import pretrain.fill_mask as _fill_mask
import pretrain.pipeline as _pretrain
import pretrain.preflight as _preflight
import pretrain.prepare as _prepare
import pretrain.shrink as _shrink
import vocab.build as _vocab
import vocab.extend as _extend
from maskwright import flags
from maskwright.console import log_file
from maskwright.errors import Interrupted, UserError
from maskwright.tables import frames

__all__ = [
    "Interrupted",
    "UserError",
    "build_vocab",
    "compare",
    "embed",
    "evaluate",
    "export",
    "extend_vocab",
    "fill_mask",
    "finetune",
    "fit",
    "predict",
    "preflight",
    "prepare",
    "pretrain",
    "retrieve",
    "retriever",
    "search",
    "shrink",
    "suggest",
]
_LIKE_A_PATH = re.compile(r"[!-~]*[/*][!-~]*|.*\.(txt|[ct]sv|json|jsonl|parquet|arrow|xlsx|gz|bz2|xz|zst|zip|tar)")
_TAKES_A_TABLE = re.compile(r"(task_|eval_)?corpus|(train|dev|test)_file|input|exclude|queries")


def fit(**given: Any) -> dict[str, Any]:
    """Run `maskwright fit`, and return what metrics.json holds."""
    with _settings(_fit.FitSettings, given) as settings:
        return _fit.fit(settings)


def build_vocab(**given: Any) -> str:
    """Run `vocab.build`, and return the tokenizer's folder."""
    with _settings(_vocab.VocabSettings, given) as settings:
        _vocab.build(settings)
    return settings.output_dir


def extend_vocab(**given: Any) -> str:
    """Run `vocab.extend`, and return the tokenizer's folder."""
    with _settings(_extend.ExtendSettings, given) as settings:
        _extend.extend(settings)
    return settings.output_dir


def preflight(**given: Any) -> str:
    """Run `pretrain.preflight`, which prints its forecast as it becomes known, and return that text."""
    with _settings(_preflight.PreflightSettings, given) as settings:
        return _preflight.preflight(settings)


def prepare(**given: Any) -> str:
    """Run `pretrain.prepare`, and return the records' folder."""
    # A new process would run the caller's script again, unless that guards against it.
    with _settings(_prepare.PrepareSettings, {"workers": 1} | given) as settings:
        _prepare.prepare(settings)
    return settings.output_dir


def pretrain(**given: Any) -> str:
    """Run `pretrain.run`, and return the model's folder."""
    with _settings(_pretrain.PretrainSettings, given) as settings:
        return _pretrain.pretrain(settings)


def shrink(**given: Any) -> str:
    """Run `pretrain.shrink`, and return the smaller model's folder."""
    with _settings(_shrink.ShrinkSettings, given) as settings:
        return _shrink.shrink(settings)


def evaluate(**given: Any) -> dict[str, float]:
    """Return what `pretrain.evaluate` prints."""
    with _settings(_evaluate.EvaluateSettings, given) as settings:
        return _evaluate.scores(settings)


def fill_mask(model: str | os.PathLike[str], text: str, **given: Any) -> list[dict[str, Any]]:
    """Return what `pretrain.fill_mask` prints, for each gap."""
    with _settings(_fill_mask.FillMaskSettings, {"model": model, "text": text, **given}) as settings:
        return _fill_mask.gaps(settings)


def finetune(**given: Any) -> dict[str, Any] | None:
    """Run `finetune.run`, and return what metrics.json holds; in a cluster, only on the chief."""
    with _settings(_finetune.FinetuneSettings, given) as settings:
        return _finetune.finetune(settings)


def search(**given: Any) -> dict[str, Any]:
    """Return what `finetune.search` prints: the best `trial`, its `dev` score, its `flags` and their `flagfile`."""
    with _settings(_search.SearchSettings, given) as settings:
        return _search.search(settings)


def compare(**given: Any) -> dict[str, Any]:
    """Run `finetune.compare`, and return what comparison.json holds."""
    with _settings(_compare.CompareSettings, given) as settings:
        return _compare.compare(settings)


def suggest(**given: Any) -> str:
    """Run `finetune.suggest`, and return the path of the sheet to fill in."""
    with _settings(_suggest.SuggestSettings, given) as settings:
        _suggest.suggest(settings)
    return settings.output


def predict(model: str | os.PathLike[str], texts: Any, **given: Any) -> list[dict[str, Any]]:
    """Return what `finetune.predict` prints, for each text, pair or row of a table."""
    given = _on_texts("predict", texts, given, ["top_n", "threshold"], ["text_column", "text_pair_column"])
    with _settings(_predict.PredictSettings, {"model": model, **given}) as settings:
        return _predict.predictions(settings, texts)


def embed(model: str | os.PathLike[str], texts: Any, **given: Any) -> np.ndarray:
    """Run `finetune.embed`, and return float32 `[texts, width]`, for strings or the rows of a table."""
    given = _on_texts("embed", texts, given, ["prompt", "prompt_name", "seq_length"], ["text_column"])
    with _settings(_embed.EmbedSettings, {"model": model, **given}) as settings:
        return _embed.embeddings(settings, texts)


def retrieve(**given: Any) -> list[dict[str, Any]]:
    """Return what `finetune.retrieve` prints."""
    with _settings(_retrieve.RetrieveSettings, given) as settings:
        return list(_retrieve.hits(settings))


def retriever(**given: Any) -> _retrieve.Retriever:
    """Bring an index up to date as `finetune.retrieve` does, and return an object whose `search` answers a query."""
    with _settings(_retrieve.RetrieveSettings, given) as settings:
        return _retrieve.Retriever(settings)


def export(**given: Any) -> str:
    """Run `finetune.export`, and return the export's folder."""
    with _settings(_export.ExportSettings, given) as settings:
        _export.export(settings)
    return settings.output_dir


@contextlib.contextmanager
def _settings(kind: type[flags.S], given: dict[str, Any]) -> Iterator[flags.S]:
    """Read keywords as a command line is read, so that the checks and the messages are the same."""
    log_file.end()  # what an earlier call logged is not this one's
    with contextlib.ExitStack() as files:

        def spelled(name: str, value: Any) -> str:
            parts = value if isinstance(value, list | tuple) else [value]
            if _TAKES_A_TABLE.fullmatch(name) and not isinstance(value, str) and not _are_paths(parts):
                return files.enter_context(frames.as_file(name, value))
            if not all(isinstance(part, str | os.PathLike | numbers.Number | np.bool_) for part in parts):
                raise UserError(
                    f"{name} is a {type(value).__name__}. Give a string, a number, a path or a list of them."
                )
            return ",".join(os.fsdecode(part) if isinstance(part, os.PathLike) else str(part) for part in parts)

        ordered = sorted(given.items(), key=lambda item: item[0] != "flagfile")
        yield flags.parse(kind, [f"--{name}={spelled(name, value)}" for name, value in ordered if value is not None])


def _on_texts(name: str, texts: Any, given: dict[str, Any], takes: list[str], columns: list[str]) -> dict[str, Any]:
    """Return the keywords of a call on texts in memory, with a table as the input. Only a table has `columns`."""
    is_table = frames.has_columns(texts) or (isinstance(texts, list) and any(isinstance(x, dict) for x in texts[:1]))
    if others := given.keys() - {"batch_size", "show_text", *takes, *columns * is_table}:
        raise UserError(f"{name}() does not take {min(others)} here. For files, use `python -m finetune.{name}`.")
    return given | {"input": texts if is_table else None}


def _are_paths(parts: Sequence[Any]) -> bool:
    """Return whether a list names files and not documents: each is a path, or is spelled as only one is."""

    def is_path(part: Any) -> bool:
        return (
            isinstance(part, str)
            and len(part) < 4096
            and "\0" not in part
            and bool(_LIKE_A_PATH.fullmatch(part) or next(glob.iglob(part), os.path.exists(part)))
        )

    return bool(parts) and all(isinstance(part, os.PathLike) or is_path(part) for part in parts)
