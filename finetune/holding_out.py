"""Making the splits, so that no held-out row is known from training: this run's, or that of a start or a teacher."""

import dataclasses
import itertools

import numpy as np

from finetune.data import splits
from finetune.data.duplicates import MARK, Words
from finetune.data.examples import Example, Examples, Splits
from finetune.settings import FinetuneSettings
from finetune.tasks.task import Task
from maskwright.console import say
from maskwright.errors import UserError

_STOCK_PHRASE = 7  # A text of at most this many words may stand inside another file's text by chance.
_SCARCE = 0.75  # If fewer of the rows that are wanted are new, each split takes its share of those.
_AS_THEY_STAND = "or give --holdout=near to use the files as they stand"


@dataclasses.dataclass(frozen=True)
class HoldOut:
    """Held-out rows get their family as their group, so that an interval resamples whole families."""

    settings: FinetuneSettings
    task: Task
    labels: list[str]
    seen: bytes = b""  # the marks of the rows that the model, its start or its teacher has trained on

    def __call__(self, read: Splits) -> Splits:
        """Return the splits, with those that no file gives cut from the training file."""
        read = read if set(read) == {"train"} else self._apart(read)
        read = self._cut(read) if "train" in read else read
        return self.capped({name: read[name] for name in sorted(read, key=lambda name: (name != "train", name))})

    def capped(self, read: Splits) -> Splits:
        """Return the splits with a fair sample in place of each one that has more than `--max_examples`."""
        kept, most = dict(read), self.settings.max_examples
        for name, examples in read.items():
            if most and len(examples) > most:
                say(f"--max_examples keeps {most:,} of the {len(examples):,} {name} examples.")
                kept[name] = examples.take(splits.sample(self._strata(examples), most, self.settings.split_seed or 0))
        return kept

    def for_folds(self, train: Examples) -> list[str]:
        """Return the family of each training row, or "" for one that no fold may hold out. It is empty if none may be.

        A label's only example is held out too. Such misses stand for the labels of new text that the table lacks.
        """
        families, known = self._new_families(train)
        if (count := len(set(families) - known)) >= (self.settings.folds or 2):
            return [family * (family not in known) for family in families]
        if count >= 2:
            raise UserError(f"{train.path} has only {count:,} distinct texts or groups to hold out. Lower --folds.")
        _refuse_too_few(train, known)
        return []

    def _apart(self, read: Splits) -> Splits:
        """Return the given files without what they share. A family stays in test if it is there, or else in dev."""
        families, known = self._families(list(read.values()), _STOCK_PHRASE)
        ends = itertools.accumulate(map(len, read.values()))
        own = {name: families[end - len(read[name]) : end] for name, end in zip(read, ends, strict=True)}
        read = {name: one if name == "train" else one.grouped(own[name]) for name, one in read.items()}
        if self.settings.glue_task or self.settings.holdout != "strict":
            known.update(own.pop("train", ()))
            for name in own:
                if count := sum(family in known for family in own[name]):
                    say(f"The files are used as they stand, in which {count:,} {name} row(s) repeat training.")
            return read
        kept, held = {}, set[str]()
        for name in sorted(read, key=lambda name: (name == "train", name != "test")):
            examples, left = read[name], own[name]
            if name != "train":
                examples, left = _without(examples, left, known, f"leave {name}, as repeats of trained rows")
                if not examples.rows:
                    raise UserError(
                        f"No row of {examples.path} is held out: the model, its start or its teacher was trained on "
                        f"them. Give new examples, {_AS_THEY_STAND}."
                    )
            examples, left = _without(examples, left, held, f"leave {name}, as repeats of held-out rows")
            held.update(left)
            if examples.rows:  # A dev file that is the test file chooses nothing: a dev split is cut in its place.
                kept[name] = examples
            elif name == "train":
                raise UserError(
                    f"Every row of {examples.path} is held out too, so none is left to train on. Drop --dev_file and "
                    f"--test_file to have them split off, {_AS_THEY_STAND}."
                )
        return kept

    def _cut(self, read: Splits) -> Splits:
        settings, rest, made = self.settings, read["train"], {}
        shares = {"test": settings.test_fraction, "dev": settings.dev_fraction * (settings.folds == 0)}
        if not (shares := {name: share for name, share in shares.items() if share and name not in read}):
            return read
        (families, known), whole = self._new_families(rest), len(rest)
        enough = sum(family not in known for family in families) / whole / sum(shares.values())
        for name, share in shares.items():
            fraction = share * whole / len(rest) * (enough if enough < _SCARCE else 1)
            held = splits.stratified(self._strata(rest), families, fraction, settings.split_seed, name, barred=known)
            if not held:
                _refuse_too_few(rest, known)
                break
            left = [at for at in range(len(rest)) if at not in held]
            made[name] = rest.take(taken := sorted(held)).grouped([families[at] for at in taken])
            rest, families = rest.take(left), [families[at] for at in left]
        return read | made | {"train": rest}

    def _new_families(self, train: Examples) -> tuple[list[str], set[str]]:
        """Return the family of each training row, and the families that stay in training since they are not new."""
        families, known = self._families([train])
        known = known if self.settings.holdout == "strict" else set()
        if (count := sum(family in known for family in families)) and self.settings.trains:
            say(f"{count:,} rows of {train.path} stay in training, since the start or the teacher was trained on them.")
        return families, known

    def _families(self, files: list[Examples], stock_phrase: int = 0) -> tuple[list[str], set[str]]:
        """Return the family of each row of these files, and the families that have a row which was trained on."""
        rows, holdout = [row for one in files for row in one.rows], self.settings.holdout
        words = Words(rows)
        near = words.near_pairs().tolist() if holdout != "exact" else []
        if holdout == "strict":
            same, parts = words.same_pairs().tolist(), words.wholes_and_parts()
            near += parts[words.sizes[parts[:, 1]] > stock_phrase].tolist()
            strata = [kinds for one in files for kinds in self._strata(one)]
            if len(files) == 1 and not any(row.group for row in rows):
                near += _documents(words, rows, same + near, strata)
            templated = splits.from_templates(splits.families(rows, same + near), strata)
            if apart := {at for pair in near for at in pair if at in templated}:
                say(f"{len(apart):,} rows follow a few templates, so the scores hold for new text of those templates.")
            near = same + [pair for pair in near if pair[0] not in templated]
        families = splits.families(rows, near)
        return families, set(itertools.compress(families, np.isin(words.marks, np.frombuffer(self.seen, MARK))))

    def _strata(self, examples: Examples) -> splits.Strata:
        return self.task.reader.strata(examples.targets, self.labels)


def _refuse_too_few(train: Examples, known: set[str]) -> None:
    """Refuse a table with too few rows to split. If a start or a teacher knows its rows, it is only left unscored."""
    if not known:
        raise UserError(
            f"{train.path} has too few distinct texts or groups to split. Add examples, or give a --dev_file."
        )


def _documents(words: Words, rows: list[Example], links: list[list[int]], strata: splits.Strata) -> list[list[int]]:
    """Return the pairs of rows that seem to be of one document, unless that makes a family too large to hold out."""
    pairs = words.neighbours(np.array([kinds[0] for kinds in strata])).tolist()
    large = splits.from_templates(splits.families(rows, links + pairs), strata) if pairs else set()
    return [pair for pair in pairs if pair[0] not in large]


def _without(examples: Examples, families: list[str], barred: set[str], fate: str) -> tuple[Examples, list[str]]:
    """Return the examples that are of none of the barred families, and their families. The others are counted."""
    kept = [at for at, family in enumerate(families) if family not in barred]
    if kept and len(kept) < len(examples):
        gone = [row for row, family in zip(examples.rows, families, strict=True) if family in barred]
        say(f"{examples.where(gone)}: {len(gone):,} of {len(examples):,} rows {fate} or of their groups.")
    return examples.take(kept), [families[at] for at in kept]
