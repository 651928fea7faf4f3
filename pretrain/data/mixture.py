"""The text that a run trains on, and the text that it is measured on."""

import dataclasses
import itertools
import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

from maskwright.console import say
from maskwright.corpus.corpus import Corpus, shares_of
from maskwright.corpus.repeats import Repeats, drop_repeats
from maskwright.corpus.screening import exclude
from maskwright.errors import UserError
from maskwright.hardware.devices import Devices, Feed
from maskwright.runtime import tf
from maskwright.tables.files import split_patterns
from maskwright.tokenizer.tokenizer import Tokenizer
from maskwright.training.objective import Batch
from pretrain.data.aiming import aimed
from pretrain.data.grouping import MOST_SORTED, grouped
from pretrain.data.overlap import Passages, cut_from_rows
from pretrain.data.packing import Cutter, Packer, pack_once
from pretrain.data.prefetch import prefetched, read_ahead
from pretrain.data.records import Records, folder_of, read_records, with_plain_errors
from pretrain.data.source import Source
from pretrain.data.stream import LANES, Lanes
from pretrain.settings import PretrainSettings

_KEPT_FROM_RECORDS = 8192  # rows of each held-out text, or more if more are scored; all must be tokenized at the start


@dataclasses.dataclass(frozen=True)
class Mixture:
    sources: list[Source]
    shares: list[float]  # each source's share of the rows
    evaluation: Corpus | None
    evaluation_text: str | None = None  # the fingerprint of --eval_corpus
    scored: Passages = dataclasses.field(default_factory=Passages)
    repeats: Sequence[Repeats] = ()  # what was dropped from each part of --corpus

    @classmethod
    def open(cls, settings: PretrainSettings) -> "Mixture":
        patterns, shares = map(list, zip(*shares_of(settings), strict=True))
        evaluation = Corpus(settings.eval_corpus, "eval_corpus", settings) if settings.eval_corpus else None
        folders = [folder_of(pattern) for pattern in split_patterns(settings.corpus)]
        if any(folders) and not (all(folders) and len(folders) == len(shares)):
            raise UserError(
                "--corpus mixes records with text, or has several folders of them and no --corpus_weights. "
                "Prepare every part, and give each a weight."
            )
        if any(folders) and (settings.exclude or settings.drop_duplicates):
            raise UserError("Records are already packed. Give --exclude and --drop_duplicates to `pretrain.prepare`.")
        corpora = [] if any(folders) else [Corpus(pattern, "corpus", settings) for pattern in patterns]
        repeats = drop_repeats(corpora, settings)
        if settings.task_corpus:
            if not corpora:
                raise UserError("Records cannot be mixed with --task_corpus. Give the text itself as --corpus.")
            corpora, shares = aimed(corpora, shares, settings)
        exclude(corpora, settings)
        records: list[Source] = [Records(folder) for folder in folders if folder]
        scored, fingerprint = Passages(), evaluation.fingerprint() if evaluation else None
        if evaluation:
            scored.add(itertools.chain.from_iterable(evaluation.each(range(evaluation.blocks))))
            for corpus in corpora or [one.corpus for one in records]:
                if not any(map(scored.cut_from, corpus.scattered())):
                    say(f"--eval_corpus has all of {corpus.flag}, so the run is scored on a held-out slice instead.")
                    evaluation, scored = None, Passages()
        # Each source of a mixture has its own held-out loss, whatever else is evaluated.
        sources = records or [Source(corpus, evaluation is None or len(shares) > 1) for corpus in corpora]
        return cls(sources, shares, evaluation, fingerprint, scored, repeats)

    def keep_apart(self, settings: PretrainSettings, tokenizer: Tokenizer, cutter: Cutter = Packer) -> None:
        """Keep `--eval_corpus`, and what is scored of each source's slice, out of the training text of every source."""
        for source in self.sources if len(self.sources) > 1 or not self.evaluation else ():
            self.scored.add(_first_rows(source.blocks(), settings.eval_rows, settings, tokenizer, cutter))
        for source in self.sources:
            source.keep_apart(self.scored)

    @property
    def records(self) -> list[Records]:
        """The sources that are prepared records. Either all of them are, or none is."""
        return [source for source in self.sources if isinstance(source, Records)]

    def fingerprints(self) -> dict[str, str | None]:
        return {
            "corpus": "+".join(source.fingerprint() for source in self.sources),
            "evaluation_text": self.evaluation_text,
        }

    def stamp(self) -> object:
        """Return what changes whenever the training text does: its files, its shares, and what is held out."""
        corpora = filter(None, (*(source.corpus for source in self.sources), self.evaluation))
        return [corpus.stamp() for corpus in corpora], self.shares, self.fingerprints(), self.scored.fingerprint()

    def sum_up(self) -> None:
        """Report what was skipped or repaired while each corpus was read."""
        for corpus in filter(None, (*(source.corpus for source in self.sources), self.evaluation)):
            corpus.sum_up()

    def batches(
        self,
        settings: PretrainSettings,
        tokenizer: Tokenizer,
        devices: Devices,
        position: Any = None,
        cutter: Cutter = Packer,
    ) -> Generator[tuple[Feed, Any], None, None]:
        """Return this worker's rows of each batch, with the position after it. Each host of a pod reads its records."""
        size, seed, cluster = settings.batch_size, settings.seed, devices.cluster
        hosts = devices.hosts if self.records else ()
        readers = len(hosts) or cluster.size
        lanes = settings.lanes or math.lcm(LANES, readers)
        if position:  # a run keeps the lanes that it began with, since they decide the order of its rows
            lanes = len(position["cursors"][0]) if "cursors" in position else position.get("lanes", LANES)
        if lanes % readers:
            raise UserError(
                f"This run is read in {lanes} lanes, which {readers} workers cannot share. "
                "Use a number of workers that divides that, or start a new run with other --lanes."
            )
        assert settings.seq_length
        if not self.records:
            stream = Lanes(self.sources, self.shares, tokenizer, settings.seq_length, seed, lanes, cutter)
            if settings.embeds:  # a window of over an epoch would group each document with itself
                window = min(MOST_SORTED, sum(one.corpus.size for one in self.sources) // (8 * settings.seq_length))
                return prefetched(grouped(stream.batches, window, size, position, cluster.index, readers))
            return prefetched(stream.batches(size, position, cluster.index, readers))
        first = position["row"] if position else 0
        most = settings.eval_rows and max(settings.eval_rows, _KEPT_FROM_RECORDS)
        # Each folder was packed without its own slice, but knowing nothing of other text.
        others = [self.evaluation.scattered()] if self.evaluation else []
        others += [source.blocks() for source in self.sources] if len(self.sources) > 1 else []
        documents = [one for blocks in others for one in _first_rows(blocks, most, settings, tokenizer)]
        cut = cut_from_rows(documents, tokenizer, settings.seq_length) if documents else None

        def read(reader: int) -> Iterator[Batch]:
            with tf.device(hosts[reader] if hosts else None):
                place = (first, reader, readers, lanes)
                rows = read_records(self.records, self.shares, size, seed, *place, native=bool(hosts))
                return iter(read_ahead(rows.map(cut, num_parallel_calls=4, deterministic=True) if cut else rows))

        feeds = with_plain_errors(zip(*map(read, range(readers)), strict=True) if hosts else read(cluster.index))
        return ((feed, {"row": first + count * size, "lanes": lanes}) for count, feed in enumerate(feeds, 1))


def _first_rows(
    blocks: Iterable[list[str]], rows: int, settings: PretrainSettings, tokenizer: Tokenizer, cutter: Cutter = Packer
) -> Iterator[str]:
    """Yield the documents that it takes to fill this many rows, or all of them for 0. No more blocks are read."""
    taken: list[str] = []

    def noted(block: list[str]) -> list[str]:
        taken.extend(block)
        return block

    for _ in itertools.islice(pack_once(map(noted, blocks), tokenizer, settings.seq_length or 0, cutter), rows or None):
        yield from taken
        taken.clear()
