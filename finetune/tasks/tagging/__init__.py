"""Finding entities. The model tags the first token of each word, and whole entities are scored."""

from finetune.inference.entities import Entities
from finetune.tasks.tagging.loss import TagLoss
from finetune.tasks.tagging.reading import EntityReader
from finetune.tasks.tagging.scoring import EntityScores
from finetune.tasks.task import Task
from maskwright.models.heads import TAGGER

TASK = Task(
    "tagging",
    EntityReader(),
    TagLoss,
    EntityScores,
    Entities,
    head=TAGGER,
    flags=("label_names", "unlabelled=keep", "teacher"),
    truncations=("windows",),
    overlap=1 / 4,
)
