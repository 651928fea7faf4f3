"""The kinds of encoder, by the `model_type` in their config.json."""

from maskwright.models.families import bert, deberta, distilbert, electra, mpnet, roberta, squeezebert, xlnet
from maskwright.models.families.modernbert import MODERNBERT

FAMILIES = {
    "bert": bert.BERT,
    "electra": electra.ELECTRA,
    "modernbert": MODERNBERT,
    "roberta": roberta.ROBERTA,
    "xlm-roberta": roberta.XLM_ROBERTA,
    "camembert": roberta.CAMEMBERT,
    "distilbert": distilbert.DISTILBERT,
    "mpnet": mpnet.MPNET,
    "deberta-v2": deberta.DEBERTA_V2,
    "squeezebert": squeezebert.SQUEEZEBERT,
    "xlnet": xlnet.XLNET,
}
