"""The text that a run trains on, and the text that it is measured on."""

import dataclasses
import math
from collections.abc import Generator, Iterator
from typing import Any

from maskwright.corpus.corpus import Corpus, shares_of
from maskwright.corpus.screening import screen
from maskwright.errors import UserError
from maskwright.hardware.devices import Devices, Feed
from maskwright.runtime import tf
from maskwright.tables.files import split_patterns
from maskwright.tokenizer.tokenizer import Tokenizer
from maskwright.training.objective import Batch
from pretrain.data.grouping import MOST_SORTED, grouped
from pretrain.data.packing import Cutter, Packer
from pretrain.data.prefetch import prefetched, read_ahead
from pretrain.data.records import Records, folder_of, read_records, with_plain_errors
from pretrain.data.source import Source
from pretrain.data.stream import LANES, Lanes
from pretrain.settings import PretrainSettings


@dataclasses.dataclass(frozen=True)
class Mixture:
    sources: list[Source]
    shares: list[float]  # each source's share of the rows
    evaluation: Corpus | None

    @classmethod
    def open(cls, settings: PretrainSettings) -> "Mixture":
        patterns, shares = zip(*shares_of(settings), strict=True)
        evaluation = Corpus(settings.eval_corpus, "eval_corpus", settings) if settings.eval_corpus else None
        folders = [folder_of(pattern) for pattern in split_patterns(settings.corpus)]
        if any(folders) and not (all(folders) and len(folders) == len(shares) <= LANES):
            raise UserError(
                "--corpus mixes records with text, or has several folders of them and no --corpus_weights. "
                "Prepare every part, and give each a weight."
            )
        if any(folders) and (settings.exclude or settings.drop_duplicates):
            raise UserError("Records are already packed. Give --exclude and --drop_duplicates to `pretrain.prepare`.")
        corpora = [] if any(folders) else [Corpus(pattern, "corpus", settings) for pattern in patterns]
        screen(corpora, settings)
        # Each source of a mixture has its own held-out loss, whatever else is evaluated.
        holds_out = evaluation is None or len(shares) > 1
        sources = [Source(corpus, holds_out) for corpus in corpora] or [Records(folder or "") for folder in folders]
        for source in sources if len(sources) > 1 else ():
            source.keep_apart([other for other in sources if other is not source])
        return cls(sources, list(shares), evaluation)

    @property
    def records(self) -> list[Records]:
        """The sources that are prepared records. Either all of them are, or none is."""
        return [source for source in self.sources if isinstance(source, Records)]

    def fingerprints(self) -> dict[str, str | None]:
        return {
            "corpus": "+".join(source.fingerprint() for source in self.sources),
            "evaluation_text": self.evaluation.fingerprint() if self.evaluation else None,
        }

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
        if lanes % readers or lanes < len(self.records):
            raise UserError(
                f"This run is read in {lanes} lanes, which {readers} workers and {len(self.sources)} source(s) cannot "
                "share. Use a number of workers that divides that, or start a new run with other --lanes."
            )
        if not self.records:
            assert settings.seq_length
            stream = Lanes(self.sources, self.shares, tokenizer, settings.seq_length, seed, lanes, cutter)
            if settings.embeds:  # a window of over an epoch would group each document with itself
                window = min(MOST_SORTED, sum(one.corpus.size for one in self.sources) // (8 * settings.seq_length))
                return prefetched(grouped(stream.batches, window, size, position, cluster.index, readers))
            return prefetched(stream.batches(size, position, cluster.index, readers))
        first = position["row"] if position else 0

        def read(reader: int) -> Iterator[Batch]:
            with tf.device(hosts[reader] if hosts else None):
                place = (first, reader, readers, lanes)
                return iter(read_ahead(read_records(self.records, self.shares, size, seed, *place, native=bool(hosts))))

        feeds = with_plain_errors(zip(*map(read, range(readers)), strict=True) if hosts else read(cluster.index))
        return ((feed, {"row": first + count * size, "lanes": lanes}) for count, feed in enumerate(feeds, 1))
