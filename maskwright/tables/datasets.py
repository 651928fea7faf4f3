"""Data sets as they are handed around: which of their files hold rows, of which split, and with which class names."""

import contextlib
import posixpath
import re
from collections import Counter

from maskwright import storage
from maskwright.console import say
from maskwright.errors import UserError
from maskwright.storage.text_file import TABLE_SUFFIXES, suffix
from maskwright.tables.formats.columnar import declared_names

_SPLITS = {"train": "train(ing)?", "dev": "dev|val|valid|validation|eval", "test": "test(ing)?"}
_SPLIT_OF_FLAG = {
    "corpus": "train",
    "train_file": "train",
    "eval_corpus": "dev",
    "dev_file": "dev",
    "test_file": "test",
}
_SAVED_STATE = re.compile(r"state\.json|dataset_info\.json|cache-.*")
_SHARD = re.compile(r"(.*-)\d{5}-of-(\d{5})\.arrow")
_NOT_DATA = re.compile(
    r"(readme|licen[cs]e|copying|citation|changelog)(\.(md|txt|rst|cff))?|dataset_infos?\.json|thumbs\.db|desktop\.ini"
    r"|.*\.py",
    re.IGNORECASE,
)


def data_files(paths: list[str], root: str, flag: str, labelled: bool) -> list[str]:
    """Return the paths that hold the flag's rows. Only data sets and `labelled` folders are divided into splits."""
    rows = without_saved_state(paths)
    if labelled or storage.is_on_hub(root) or len(rows) < len(paths):
        paths = [path for path in rows if path == root or not _NOT_DATA.fullmatch(posixpath.basename(path))]
        paths = _of_split(paths, root.rstrip("/"), flag)
    if storage.is_on_hub(root) and len(parts := sorted({posixpath.dirname(path) for path in paths})) > 1:
        raise UserError(
            f"--{flag}={root} has {len(parts):,} parts, such as {parts[0]} and {parts[1]}. "
            "Give one, or a glob for several."
        )
    return paths


def without_saved_state(paths: list[str]) -> list[str]:
    """Return the paths without the JSON files that `save_to_disk` writes, and the copies that `map` leaves."""
    known, folders = set(paths), {posixpath.dirname(path) for path in paths if path.endswith(".arrow")}
    if not (saved := {folder for folder in folders if f"{folder}/state.json" in known}):
        return paths
    for (stem, total), count in Counter(shard.groups() for path in paths if (shard := _SHARD.fullmatch(path))).items():
        if count != int(total):
            raise UserError(f"{stem}*.arrow: {count} of its {int(total)} files are there. Copy the data set again.")
    return [
        path
        for path, (folder, name) in zip(paths, map(posixpath.split, paths), strict=True)
        if not (_SAVED_STATE.fullmatch(name) if folder in saved else name == "dataset_dict.json")
    ]


def _of_split(paths: list[str], root: str, flag: str) -> list[str]:
    """Return the files of the split that the flag asks for. Joining splits would train on the test examples."""
    loose = Counter(posixpath.dirname(path) for path in paths if suffix(path) not in TABLE_SUFFIXES)

    def split_of(path: str) -> str | None:
        parts = path.removeprefix(root).lower().split("/")
        if loose[posixpath.dirname(path)] > 10 or (loose[posixpath.dirname(path)] > 1 and len(loose) > 1):
            parts = parts if suffix(path) in TABLE_SUFFIXES else parts[:-2]  # A class may be called training.
        words = re.findall("[a-z]+", "/".join(parts))
        return next((name for word in reversed(words) for name in _SPLITS if re.fullmatch(_SPLITS[name], word)), None)

    splits = list(map(split_of, paths))
    if len(found := [name for name in _SPLITS if name in splits]) < 2:
        return paths
    if (wanted := _SPLIT_OF_FLAG.get(flag)) not in found:
        example = paths[splits.index(found[-1])]
        raise UserError(
            f"--{flag}={root} has the splits {' and '.join(found)}. Give the path of one, such as that of {example}."
        )
    others = " and ".join(f"--{name}_file" for name in found if name != wanted)
    say(
        f"--{flag}={root} has the splits {', '.join(found)}, and only {wanted} is read from it."
        + f" To use the others, give the same path as {others}." * (flag == "train_file")
    )
    return [path for path, split in zip(paths, splits, strict=True) if split == wanted]


def class_names_beside(path: str, column: str) -> list[str] | None:
    """Return a column's class names from a saved data set's dataset_info.json, or from its card on the Hub."""
    with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError):
        if path.endswith(".arrow") and storage.exists(info := f"{posixpath.dirname(path)}/dataset_info.json"):
            return declared_names(storage.read_json(info)["features"][column])
        if storage.is_on_hub(path) and storage.exists(card := "/".join([*path.split("/")[:5], "README.md"])):
            return _names_on_card(storage.read(card).decode(errors="replace"), path.split("/")[5:], column)
    return None


def _names_on_card(card: str, within: list[str], column: str) -> list[str] | None:
    import yaml

    try:
        infos = yaml.load(card.split("---")[1], yaml.BaseLoader)["dataset_info"]  # Every value stays text.
    except yaml.YAMLError:
        return None
    infos = infos if isinstance(infos, list) else [infos]
    info = infos[0] if len(infos) == 1 else {one["config_name"]: one for one in infos}[within[0]]
    feature = {one["name"]: one for one in info["features"]}[column]
    names = (feature.get("dtype") or feature.get("sequence") or feature["list"])["class_label"]["names"]
    names = names if isinstance(names, list) else [names[str(index)] for index in range(len(names))]
    return names if all(isinstance(name, str) for name in names) else None
