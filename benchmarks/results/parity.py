"""The largest difference from PyTorch on real models, padded and packed: in masked-LM logits, or else in states."""

import argparse
import itertools
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from maskwright import runtime
from maskwright.corpus.corpus import Corpus
from maskwright.models.heads import MASKED_LM
from maskwright.models.model import Model
from maskwright.models.spec import ModelSpec
from maskwright.training.run_folder import find_model
from pretrain.data.packing import pack_once, stack
from pretrain.objectives.masking import Collator

MODELS = (
    "google-bert/bert-base-uncased",
    "FacebookAI/roberta-base",
    "distilbert/distilbert-base-uncased",
    "answerdotai/ModernBERT-base",
    "sentence-transformers/all-mpnet-base-v2",
)
LENGTH, ROWS, TOLERANCE = 192, 3, 1e-3  # long enough to pass ModernBERT's window


def reference(name: str, segments: list[list[int]], texts: list[str], head: bool) -> tuple[np.ndarray, list[list[int]]]:
    """Return PyTorch's logits for each segment alone, one after another, and Transformers' ids for the texts."""
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = (transformers.AutoModelForMaskedLM if head else transformers.AutoModel).from_pretrained(
        name, dtype=torch.float32
    )
    with torch.no_grad():
        logits = torch.cat([model(input_ids=torch.tensor([ids]))[0][0] for ids in segments])
    return logits.numpy(), transformers.AutoTokenizer.from_pretrained(name)(texts, verbose=False)["input_ids"]


def compare(name: str, texts: list[str], pytorch: ProcessPoolExecutor) -> tuple[float, float, bool]:
    from maskwright.models.attention import Tokens
    from maskwright.models.dropout import Dropout

    model = Model(ModelSpec.saved(find_model("model", name)), MASKED_LM)
    head = not model.load(model.spec.weights()).new
    tokenizer = model.spec.tokenizer
    padded = [next(pack_once([[text]], tokenizer, LENGTH)) for text in texts[:ROWS]]
    packed = list(itertools.islice(pack_once([texts[ROWS:]], tokenizer, LENGTH), ROWS))
    batch = Collator(tokenizer, 0, 0.15)(stack(padded + packed, 0, 2 * ROWS), 0.15)
    inputs, numbers = batch["inputs"].numpy(), batch["segment_ids"]
    assert (numbers[:ROWS] == 0).any() and numbers[ROWS:].max() > 1, "these texts show neither padding nor packing"
    segments = [
        ids[row == n].tolist() for ids, row in zip(inputs, numbers, strict=True) for n in range(1, row.max() + 1)
    ]
    expected, ids = pytorch.submit(reference, name, segments, texts, head).result()
    actual = (model.network if head else model.network.encoder)(Tokens(inputs, numbers), Dropout()).numpy()[
        numbers.ravel() > 0
    ]
    in_padded, in_packed = np.split(np.abs(actual - expected), [(numbers[:ROWS] > 0).sum()])
    return in_padded.max(), in_packed.max(), ids == [encoding.ids for encoding in tokenizer.encode(texts)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--corpus", required=True)
    flags = parser.parse_args()
    texts = list(itertools.islice(itertools.chain.from_iterable(Corpus(flags.corpus).scattered()), 500))
    runtime.start_tensorflow()
    agree = True
    print("| Model | Padded | Packed | Same ids as Transformers |\n|---|---|---|---|")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pytorch:
        for name in flags.models:
            padded, packed, same_ids = compare(name, texts, pytorch)
            print(f"| {name} | {padded:.1e} | {packed:.1e} | {'yes' if same_ids else 'no'} |", flush=True)
            agree &= bool(max(padded, packed) <= TOLERANCE and same_ids)
    sys.exit(not agree)


if __name__ == "__main__":
    main()
