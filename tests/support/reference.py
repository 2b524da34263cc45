"""A float64 NumPy reference of the model and its objective, written from the papers' equations.

It processes one sentence at a time, shares no code with the package, and does no packing, sorting,
chunking or caching. Token lists end with EOS.
"""

import math
from collections import defaultdict

import numpy as np

BOS = 2


def log_softmax(x):
    x = x - x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def cosine_similarity(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def layer_norm(params, x):
    centered = x - x.mean(-1, keepdims=True)
    return centered / np.sqrt(x.var(-1, keepdims=True) + 1e-6) * params["scale"] + params["bias"]


def dense(params, x):
    return x @ params["kernel"] + params.get("bias", 0)


def attention(config, params, x, memory, mask=True):
    qkv = dense(params["query"], x), dense(params["key"], memory), dense(params["value"], memory)
    heads = []
    for q, k, v in zip(*(np.split(y, config.heads, axis=1) for y in qkv), strict=True):
        logits = np.where(mask, q @ k.T / math.sqrt(q.shape[1]), -np.inf)
        heads.append(np.exp(log_softmax(logits)) @ v)
    return dense(params["out"], np.hstack(heads))


def embed_tokens(config, embedding, stack_params, tokens):
    frequencies = 10_000.0 ** (-np.arange(0, config.width, 2) / config.width)
    angles = np.outer(np.arange(len(tokens)), frequencies)
    positions = stack_params.get("positions", np.hstack([np.sin(angles), np.cos(angles)]))
    return embedding[tokens] * math.sqrt(config.width) + positions[: len(tokens)]


def run_stack(config, params, x, mask=True, source=None, hints=None, context=None):
    def pre_norm(norm_params, x):
        return layer_norm(norm_params, x) if config.norm == "pre" else x

    def post_norm(norm_params, x):
        return x if config.norm == "pre" else layer_norm(norm_params, x)

    for index in range(config.layers if source is None else config.decoder_layers or config.layers):
        layer = params[f"layers_{index}"]
        queries = pre_norm(layer["self_norm"], x)
        memory = pre_norm(layer["self_norm"], x if context is None else context)
        y = attention(config, layer["self_attention"], queries, memory, mask)
        x = post_norm(layer["self_norm"], x + (0.5 * (y + hints[index]) if hints else y))
        if source is not None:
            queries = pre_norm(layer["cross_norm"], x)
            y = attention(config, layer["cross_attention"], queries, source)
            x = post_norm(layer["cross_norm"], x + y)
        hidden = np.maximum(dense(layer["ffn_in"], pre_norm(layer["ffn_norm"], x)), 0)
        x = post_norm(layer["ffn_norm"], x + dense(layer["ffn_out"], hidden))
    return layer_norm(params["norm"], x) if config.norm == "pre" else x


def get_head_params(params, prefix, head):
    """The "encoder" or "embedding" parameters that `head` uses, shared or separate."""
    suffix = "nar" if head == "nar" else "ar"
    return params.get(f"{prefix}_shared", params.get(f"{prefix}_{suffix}"))


def encode_source(config, params, head, source):
    encoder, embedding = (get_head_params(params, x, head) for x in ("encoder", "embedding"))
    return run_stack(config, encoder, embed_tokens(config, embedding, encoder, source))


def compute_log_probs(params, head, states):
    embedding = params.get(f"output_{head}", get_head_params(params, "embedding", head))
    return log_softmax(states @ embedding.T)


def decode_ar(config, params, source, target):
    decoder, embedding = params["decoder_ar"], get_head_params(params, "embedding", "ar")
    x = embed_tokens(config, embedding, decoder, [BOS, *target[:-1]])
    causal_mask = np.tri(len(target), dtype=bool)
    return run_stack(config, decoder, x, causal_mask, encode_source(config, params, "ar", source))


def decode_nar(config, params, source, input_tokens, mask=True, hint=None, context=None):
    decoder, embedding = params["decoder_nar"], get_head_params(params, "embedding", "nar")
    x, hint, context = (
        None if tokens is None else embed_tokens(config, embedding, decoder, tokens)
        for tokens in (input_tokens, hint, context)
    )
    hints = None
    if hint is not None:
        hints = [attention(config, layer, hint, hint) for layer in params["hint"].values()]
    encoded = encode_source(config, params, "nar", source)
    return run_stack(config, decoder, x, mask, encoded, hints, context)


def compute_length_log_probs(config, params, source):
    pooled = encode_source(config, params, "nar", source).mean(0)
    logits_by_difference = dense(params["length"], pooled)
    return log_softmax(logits_by_difference[config.max_length - len(source) :][: config.max_length])


def compute_fertility_log_probs(config, params, source):
    return log_softmax(dense(params["fertility"], encode_source(config, params, "nar", source)))


def compute_head_states(config, params, example):
    source = example.source
    states = {"ar": decode_ar(config, params, source, example.target)} if config.ar else {}
    if config.nar:
        inputs = example.input_tokens, example.attention_mask, example.hint, example.context
        states["nar"] = decode_nar(config, params, source, *inputs)
    if config.hybrid:
        mlp = params["hybrid"]
        hidden = np.maximum(dense(mlp["Dense_0"], np.hstack([states["ar"], states["nar"]])), 0)
        states["hybrid"] = layer_norm(mlp["LayerNorm_0"], dense(mlp["Dense_1"], hidden))
    return states


def compute_loss_terms(config, params, teacher_params, groups):
    """The mean of each loss term over `groups`, which are lists of contrastive negatives.

    Teachers use `teacher_params`, so that finite differences in `params` give them no gradient.
    An example has the token lists `source`, `target`, `hint` and `context`, the NAR decoder's
    `input_tokens` and `attention_mask`, the `loss_positions` that have a NAR loss,
    and `fertility`.
    """
    values = defaultdict(list)
    for group in groups:
        group_states = [compute_head_states(config.model, teacher_params, x) for x in group]
        for index, example in enumerate(group):
            states = compute_head_states(config.model, params, example)
            losses = list(iter_supervised_losses(config, params, example, states))
            if len(states) > 1:
                losses += iter_mutual_losses(
                    config, params, teacher_params, example, states, group_states[index]
                )
                losses += iter_similarity_terms(config.model, states, group_states, index)
            for name, value in losses:
                values[name].append(value)
    return {name: np.mean(term_values) for name, term_values in values.items()}


def get_teachers(config):
    return {"ar": "hybrid", "nar": "hybrid"} if config.hybrid else {"ar": "nar", "nar": "ar"}


def iter_supervised_losses(config, params, example, states):
    """(name, value) for each cross-entropy, length and fertility term of one example."""
    smoothing, source, target = config.objective.label_smoothing, example.source, example.target
    for head, head_states in states.items():
        log_probs = compute_log_probs(params, head, head_states)
        for i in range(len(target)) if head == "ar" else example.loss_positions:
            smoothed = np.full(log_probs.shape[1], smoothing / log_probs.shape[1])
            smoothed[target[i]] += 1 - smoothing
            yield f"ce_{head}", -smoothed @ log_probs[i]
            yield f"nll_{head}", -log_probs[i, target[i]]
    if config.model.copy == "fertility":
        log_probs = compute_fertility_log_probs(config.model, params, source)
        for i, fertility in enumerate(example.fertility[:-1]):
            yield "fertility", -log_probs[i, fertility]
    elif config.model.nar:
        yield "length", -compute_length_log_probs(config.model, params, source)[len(target) - 1]


def iter_mutual_losses(config, params, teacher_params, example, states, teacher_states):
    """(name, KL divergence) for each student and selected position. A gated position has 0."""
    objective, target = config.objective, example.target
    detached = {x: compute_log_probs(teacher_params, x, teacher_states[x]) for x in teacher_states}
    positions = example.loss_positions
    if objective.selection == "low-inter":
        confidence = [max(detached[x][i, t] for x in ("ar", "nar")) for i, t in enumerate(target)]
        positions = sorted(positions, key=confidence.__getitem__)[: math.ceil(len(positions) / 2)]
    for student, teacher in get_teachers(config.model).items():
        log_p, log_q = compute_log_probs(params, student, states[student]), detached[teacher]
        for i in positions:
            if student == "ar":
                is_teacher_weaker = log_q[i, target[i]] <= detached["ar"][i, target[i]]
                is_gated = objective.gate_ar and is_teacher_weaker
            else:
                is_next_unmasked = (example.context or example.input_tokens)[i + 1] == target[i + 1]
                is_gated = (
                    objective.gate_nar and example.attention_mask[i][i + 1] and is_next_unmasked
                )
            yield f"mutual_{student}", 0 if is_gated else np.exp(log_q[i]) @ (log_q[i] - log_p[i])


def iter_similarity_terms(config, states, group_states, index):
    """(name, value) for the state similarities and contrastive losses of example `index`."""
    for ar_state, nar_state in zip(states["ar"][:-1], states["nar"][:-1], strict=True):
        yield "similarity", cosine_similarity(ar_state, nar_state)
    for student, teacher in get_teachers(config).items():
        mean = states[student][:-1].mean(0)
        logits = np.array([cosine_similarity(mean, x[teacher][:-1].mean(0)) for x in group_states])
        yield f"contrastive_{student}", -log_softmax(logits)[index]
