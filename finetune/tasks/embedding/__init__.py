"""Vectors for search and for comparing texts. The examples decide which of the two is trained and scored."""

import dataclasses

from finetune.inference.whole_texts import Vectors
from finetune.tasks.embedding.losses import ContrastiveLoss, RankingLoss
from finetune.tasks.embedding.reading import PairReader, QueryReader
from finetune.tasks.embedding.scoring import RetrievalScores, SimilarityScores
from finetune.tasks.task import Task
from maskwright.models.heads import EMBEDDER

_SIMILARITY = Task(
    "embedding",
    PairReader(),
    RankingLoss,
    SimilarityScores,
    Vectors,
    head=EMBEDDER,
    flags=("negative_column", "beir_dir", "decimal_mark"),
    usual_length=256,
    truncations=("head",),
)
TASK = dataclasses.replace(
    _SIMILARITY, reader=QueryReader(), loss=ContrastiveLoss, scorecard=RetrievalScores, variants=(_SIMILARITY,)
)
