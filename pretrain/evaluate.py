"""Measure a pretrained model on a corpus. The masks are fixed, so the result is repeatable. Prints one JSON object."""

import json
import math

from maskwright.cli import Command
from maskwright.console import counted
from maskwright.corpus.corpus import Corpus
from maskwright.corpus.settings import CorpusSettings
from maskwright.errors import UserError
from maskwright.flags import REQUIRED, flag
from maskwright.hardware.devices import Devices
from maskwright.models.heads import DISCRIMINATOR
from maskwright.training.run_folder import find_model
from pretrain.objectives.evaluation import Evaluator, HeldOutRows
from pretrain.objectives.masking import Masking
from pretrain.objectives.mlm import MaskedLanguageModelling
from pretrain.objectives.rtd import ReplacedTokenDetection, saved_beside
from pretrain.objectives.saved import open_masked_lm, open_model


class EvaluateSettings(CorpusSettings):
    model: str = flag(REQUIRED, "A run's folder, a model, a checkpoint or a hub name.")
    eval_rows: int = flag(0, "Use a fixed sample of at most this many rows; 0 for all.", at_least=0)
    seq_length: int | None = flag(None, "Tokens in a row. Default: 128, or the model's limit if lower.", at_least=8)
    batch_size: int = flag(32, "Rows that the model takes at once. It does not change the result.", at_least=1)


def evaluate(settings: EvaluateSettings) -> None:
    print(json.dumps(scores(settings)))


def scores(settings: EvaluateSettings) -> dict[str, float]:
    """Return the masked-LM scores of the model on the corpus, and its discriminator's if it has one."""
    corpus, repo = Corpus(settings.corpus, "corpus", settings), find_model("model", settings.model)
    model = open_masked_lm(repo)
    length = model.spec.row_length(settings.seq_length)
    rows = HeldOutRows(corpus.scattered, model.spec.tokenizer, length, settings.eval_rows)

    def run(objective: MaskedLanguageModelling) -> dict[str, float]:
        shown = counted(rows, total=settings.eval_rows or None, desc="Evaluating", unit=" rows")
        return Evaluator(objective, settings.batch_size, Devices.one())(shown).metrics

    if not rows.any_word():
        raise UserError(f"{corpus.flag} has no word that this model's tokenizer knows. Check the corpus and the model.")
    scores = run(MaskedLanguageModelling(model, Masking()))
    results = {"loss": scores["loss"], "perplexity": math.exp(scores["loss"]), "accuracy": scores["accuracy"]}
    if saved_beside(repo):
        scores = run(ReplacedTokenDetection(open_model(repo, DISCRIMINATOR), model, Masking(), 1.0, 1.0))
        results |= {name: value for name, value in scores.items() if name.startswith(("discriminator", "replaced"))}
    corpus.sum_up()
    return results


COMMAND = Command(EvaluateSettings, evaluate, __doc__)

if __name__ == "__main__":
    COMMAND.main()
