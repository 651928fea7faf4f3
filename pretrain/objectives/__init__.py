"""What pretraining learns from a row. An objective is one file, a line here, and a choice of `--objective`."""

from pretrain.objectives.contrastive import Contrastive
from pretrain.objectives.mlm import MaskedLanguageModelling
from pretrain.objectives.objective import Pretraining
from pretrain.objectives.rtd import ReplacedTokenDetection

OBJECTIVES: dict[str, type[Pretraining]] = {
    "mlm": MaskedLanguageModelling,
    "rtd": ReplacedTokenDetection,
    "contrastive": Contrastive,
}
