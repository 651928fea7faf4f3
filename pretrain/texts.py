"""The text that a run trains on, and the text that it is measured on."""

import dataclasses

from maskwright.errors import UserError
from maskwright.text.corpus import Corpus, split_patterns
from maskwright.text.mixture import shares_of
from pretrain.holdout import Holdout
from pretrain.lanes import LANES
from pretrain.records import Records, folder_of
from pretrain.settings import PretrainSettings


@dataclasses.dataclass(frozen=True)
class Texts:
    sources: list[Holdout]
    shares: list[float]  # of the rows
    evaluation: Corpus | None

    @classmethod
    def open(cls, settings: PretrainSettings) -> "Texts":
        patterns, shares = zip(*shares_of(settings), strict=True)
        evaluation = Corpus(settings.eval_corpus, "eval_corpus", settings) if settings.eval_corpus else None
        folders = [folder_of(pattern) for pattern in split_patterns(settings.corpus)]
        if any(folders) and not (all(folders) and len(folders) == len(shares) <= LANES):
            raise UserError(
                "--corpus mixes records with text, or has several folders of them and no --corpus_weights. "
                "Prepare every part, and give each a weight."
            )
        # Each source of a mixture has its own held-out loss, whatever else is evaluated.
        holds_out = evaluation is None or len(shares) > 1
        sources = [
            Records(folder) if folder else Holdout(Corpus(pattern, "corpus", settings), holds_out)
            for pattern, folder in zip(patterns, folders, strict=False)
        ]
        return cls(sources, list(shares), evaluation)

    @property
    def records(self) -> list[Records]:
        """All of the sources, or none."""
        return [source for source in self.sources if isinstance(source, Records)]

    def fingerprints(self) -> dict[str, str | None]:
        return {
            "corpus": "+".join(source.fingerprint() for source in self.sources),
            "evaluation_text": self.evaluation.fingerprint() if self.evaluation else None,
        }

    def sum_up(self) -> None:
        for corpus in filter(None, (*(source.corpus for source in self.sources), self.evaluation)):
            corpus.sum_up()
