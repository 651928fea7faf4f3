"""The text that a run trains on, and the text that it is measured on."""

import dataclasses

from maskwright.text.corpus import Corpus
from maskwright.text.mixture import open_mixture
from pretrain.holdout import Holdout
from pretrain.settings import PretrainSettings


@dataclasses.dataclass(frozen=True)
class Texts:
    sources: list[Holdout]
    shares: list[float]  # of the rows
    evaluation: Corpus | None

    @classmethod
    def open(cls, settings: PretrainSettings) -> "Texts":
        parts = open_mixture(settings)
        evaluation = Corpus(settings.eval_corpus, "eval_corpus", settings) if settings.eval_corpus else None
        # Each source of a mixture has its own held-out loss, whatever else is evaluated.
        sources = [Holdout(part.corpus, enabled=evaluation is None or len(parts) > 1) for part in parts]
        return cls(sources, [part.share for part in parts], evaluation)

    def fingerprints(self) -> dict[str, str | None]:
        return {
            "corpus": "+".join(source.corpus.fingerprint() for source in self.sources),
            "evaluation_text": self.evaluation.fingerprint() if self.evaluation else None,
        }

    def sum_up(self) -> None:
        for corpus in filter(None, (*(source.corpus for source in self.sources), self.evaluation)):
            corpus.sum_up()
