"""What stock PyTorch Transformers makes of our files. The `judge` fixture runs these in another process."""

import torch
import transformers
from transformers.core_model_loading import revert_weight_conversion

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def _load(kind, folder):
    model, info = getattr(transformers, kind).from_pretrained(folder, output_loading_info=True)
    problems = {key: sorted(info[key]) for key in ("missing_keys", "unexpected_keys", "mismatched_keys") if info[key]}
    return model, problems


def _tensors(arrays):
    return {name: torch.tensor(array).long() for name, array in arrays.items()}


def logits(kind, folder, inputs):
    model, problems = _load(kind, folder)
    with torch.no_grad():
        found = model(**_tensors(inputs))
        return (
            found.logits if "logits" in found else torch.stack([found.start_logits, found.end_logits], -1)
        ).numpy(), problems


def default_config(model_type):
    return transformers.AutoConfig.for_model(model_type).to_dict()


def save_random(kind, config, folder):
    torch.manual_seed(0)
    model = getattr(transformers, kind).from_config(transformers.AutoConfig.for_model(**config))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    model.save_pretrained(folder)


def train(folder, inputs, rates, weight_decay, epsilon, clip_norm):
    """Each step's loss and gradient norm, the first gradients, and the last weights."""
    model, _ = _load("AutoModelForMaskedLM", folder)
    # A tied weight has two names. Ours is the encoder's.
    in_encoder = {id(value): name for name, value in model.base_model.named_parameters(model.base_model_prefix)}
    named = {in_encoder.get(id(value), name): value for name, value in model.named_parameters()}
    spared = {name for name in named if name.endswith("bias") or "norm" in name.lower()}
    groups = [
        {"params": [named[name] for name in named if name not in spared], "weight_decay": weight_decay},
        {"params": [named[name] for name in spared], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, eps=epsilon)
    losses, norms, gradients = [], [], None
    for rate in rates:
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.zero_grad()
        loss = model(**_tensors(inputs)).loss
        loss.backward()
        gradients = gradients or _as_saved(model, {name: parameter.grad for name, parameter in named.items()})
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), clip_norm).item())
        optimizer.step()
    return losses, norms, gradients, _as_saved(model, named)


def _as_saved(model, tensors):
    """Some families have other names in their files than in memory."""
    renamed = revert_weight_conversion(model, tensors) if model.config.model_type == "gte" else tensors
    return {name: one.detach().numpy().copy() for name, one in renamed.items()}


def polynomial_rates(peak, floor, warmup, steps, power):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=peak)
    schedule = transformers.get_polynomial_decay_schedule_with_warmup(optimizer, warmup, steps, floor, power)
    return [peak * schedule.lr_lambdas[0](step) for step in range(steps)]


def token_ids(folder, texts):
    return transformers.AutoTokenizer.from_pretrained(folder)(texts)["input_ids"]


def save_bert_tokenizer(entries, lower_case, folder):
    vocabulary = {entry: id_ for id_, entry in enumerate(entries)}
    transformers.BertTokenizer(vocab=vocabulary, do_lower_case=lower_case).save_pretrained(folder)


def classify(folder, texts):
    """In padded batches, on whichever side the saved tokenizer asks for."""
    pipeline = transformers.pipeline("text-classification", folder, top_k=None, device="cpu", batch_size=4)
    given = [text if isinstance(text, str) else {"text": text[0], "text_pair": text[1]} for text in texts]
    return [{entry["label"]: entry["score"] for entry in row} for row in pipeline(given, truncation=True)]


def entities(folder, texts):
    pipeline = transformers.pipeline("token-classification", folder, aggregation_strategy="first", device="cpu")
    return [[(one["start"], one["end"], one["entity_group"]) for one in row] for row in pipeline(texts)]


def windows(folder, first, second, length, overlap):
    cut = {"truncation": "only_second" if second else True, "max_length": length, "stride": overlap}
    return transformers.AutoTokenizer.from_pretrained(folder)(first, second, return_overflowing_tokens=True, **cut)[
        "input_ids"
    ]


def detection(folder, inputs, labels, corrupted, original, real, weight):
    """ELECTRA's loss and gradients from the two saved halves, with their embeddings tied again."""
    discriminator, _ = _load("AutoModelForPreTraining", folder)
    generator, _ = _load("AutoModelForMaskedLM", f"{folder}/generator")
    generator.electra.embeddings = discriminator.electra.embeddings
    generator.generator_lm_head.weight = discriminator.electra.embeddings.word_embeddings.weight
    guessed = generator(**_tensors({"input_ids": inputs, "attention_mask": real, "labels": labels}))
    detected = discriminator(
        **_tensors({"input_ids": corrupted, "attention_mask": real, "labels": corrupted != original})
    )
    loss = guessed.loss + weight * detected.loss
    loss.backward()
    gradients = [{name: p.grad.numpy() for name, p in half.named_parameters()} for half in (discriminator, generator)]
    return loss.item(), gradients, detected.logits.detach().numpy()


def save_as(form, source, folder):
    """Write a model's weights again as other programs and older versions do."""
    model = transformers.AutoModelForPreTraining.from_pretrained(source)
    model.config.save_pretrained(folder)
    if form in ("float16", "bfloat16"):
        model.to(getattr(torch, form)).save_pretrained(folder)
    elif form == "sharded":
        model.save_pretrained(folder, max_shard_size="8KB")
    elif form == "headless":
        model.base_model.save_pretrained(folder)
    elif form == "old":
        weights = {
            name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta"): value
            for name, value in model.state_dict().items()
            if name != "cls.predictions.bias"
        }
        weights["bert.embeddings.position_ids"] = torch.arange(512)[None]
        torch.save(weights, f"{folder}/pytorch_model.bin", _use_new_zipfile_serialization=False)


def fill_mask(folder, text):
    return [(guess["token"], guess["score"]) for guess in transformers.pipeline("fill-mask", folder, top_k=20)(text)]


def muon(weight, gradients, rate, weight_decay):
    parameter = torch.nn.Parameter(torch.tensor(weight))
    optimizer = torch.optim.Muon([parameter], rate, weight_decay, adjust_lr_fn="match_rms_adamw")
    for gradient in gradients:
        parameter.grad = torch.tensor(gradient)
        optimizer.step()
    return parameter.detach().numpy()


def cosine_rates(warmup, steps):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)
    return list(map(transformers.get_cosine_schedule_with_warmup(optimizer, warmup, steps).lr_lambdas[0], range(steps)))


def states(folder, inputs):
    with torch.no_grad():
        return _load("AutoModel", folder)[0](**_tensors(inputs)).last_hidden_state.numpy()


def save_embedder(encoder, folder, pooling, modules, reading, about):
    """`modules` holds None to normalize, or the width, activation and bias of a Dense module."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules as parts

    torch.manual_seed(0)
    chain = [first := parts.Transformer(encoder, **reading), parts.Pooling(first.get_embedding_dimension(), **pooling)]
    width = chain[1].get_embedding_dimension()
    for one in modules:
        chain.append(parts.Dense(width, one[0], one[2], getattr(torch.nn, one[1])()) if one else parts.Normalize())
        width = one[0] if one else width
    SentenceTransformer(modules=chain, device="cpu", **about).save(folder, create_model_card=False)


def vectors(folder, texts, prompt_name=None):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(folder, device="cpu").encode(texts, prompt_name=prompt_name)


def embedding_gradients(folder, loss_name, columns, labels=None):
    """The loss that sentence-transformers gives a batch with these columns of texts, and its gradients."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import losses

    model = SentenceTransformer(folder, device="cpu").eval()
    loss = getattr(losses, loss_name)(model)(list(map(model.preprocess, columns)), labels and torch.tensor(labels))
    loss.backward()
    return loss.item(), {
        name: p.grad.numpy() for name, p in model[0].auto_model.named_parameters() if p.grad is not None
    }


def contrastive_gradients(folder, queries, documents, own):
    """The same for token ids, with each text by itself. `own` is the number of each query's document."""
    model, _ = _load("AutoModel", folder)
    asked, offered = (
        torch.nn.functional.normalize(torch.stack([model(torch.tensor([ids]))[0][0].mean(0) for ids in texts]))
        for texts in (queries, documents)
    )
    loss = torch.nn.functional.cross_entropy(20 * asked @ offered.T, torch.tensor(own))
    loss.backward()
    return loss.item(), {name: p.grad.numpy() for name, p in model.named_parameters() if p.grad is not None}
