"""wav2vec2-base's published safetensors, rewritten as an ONNX graph whose large products are in int8."""

from pathlib import Path

import numpy as np

from campaign.quality.acoustic.onnx_graph import Graph

_STRIDES = (5, 2, 2, 2, 2, 2, 2)
_LAYERS = _HEADS = 12
_POSITION_GROUPS = 16
_FEATURE_LAYERS = (0, 2, 4)  # the later ones keep the letters, and little of the sound


def convert(weights: Path, output: Path) -> None:
    """Writes a graph from `samples` to `log_probs` and `features`. Each is [1, frames, columns]."""
    graph = Graph(weights)
    features = _feature_encoder(graph, graph.input("samples", [1, 1, "length"]), "wav2vec2")
    layers = [_with_positions(graph, features, "wav2vec2.encoder")]
    for number in range(_LAYERS):
        layers.append(_transformer_layer(graph, layers[-1], f"wav2vec2.encoder.layers.{number}"))
    graph.output("features", graph.op("Concat", *(layers[number] for number in _FEATURE_LAYERS), axis=-1))
    logits = graph.op("Add", graph.op("MatMul", layers[-1], graph.read("lm_head.weight").T), graph.read("lm_head.bias"))
    graph.output("log_probs", graph.op("LogSoftmax", logits))
    graph.save(output)


def _feature_encoder(graph: Graph, samples: str, name: str) -> str:
    """The convolutions that make a frame of every 320 samples, and their projection."""
    value = samples
    for number, stride in enumerate(_STRIDES):
        layer = f"{name}.feature_extractor.conv_layers.{number}"
        value = graph.op("Conv", value, graph.read(f"{layer}.conv.weight"), strides=[stride])
        if number == 0:
            scale, bias = (graph.read(f"{layer}.layer_norm.{part}") for part in ("weight", "bias"))
            value = graph.op("InstanceNormalization", value, scale, bias)
        value = graph.gelu(value)
    value = graph.layer_norm(_transposed(graph, value), f"{name}.feature_projection.layer_norm")
    return graph.linear(value, f"{name}.feature_projection.projection")


def _with_positions(graph: Graph, features: str, name: str) -> str:
    """The features plus their convolutional position embedding, normalised."""
    length, direction, bias = (
        graph.read(f"{name}.pos_conv_embed.conv.{part}") for part in ("weight_g", "weight_v", "bias")
    )
    weight = length * direction / np.linalg.norm(direction, axis=(0, 1), keepdims=True)
    half = weight.shape[-1] // 2
    positions = graph.op(
        "Conv", _transposed(graph, features), weight, bias, group=_POSITION_GROUPS, pads=[half, half - 1]
    )
    return graph.layer_norm(graph.op("Add", features, _transposed(graph, graph.gelu(positions))), f"{name}.layer_norm")


def _transformer_layer(graph: Graph, hidden: str, name: str) -> str:
    query, key, value = (graph.linear(hidden, f"{name}.attention.{part}_proj") for part in "qkv")
    attended = graph.linear(graph.attention(query, key, value, heads=_HEADS), f"{name}.attention.out_proj")
    hidden = graph.layer_norm(graph.op("Add", hidden, attended), f"{name}.layer_norm")
    widened = graph.gelu(graph.linear(hidden, f"{name}.feed_forward.intermediate_dense"))
    narrowed = graph.linear(widened, f"{name}.feed_forward.output_dense")
    return graph.layer_norm(graph.op("Add", hidden, narrowed), f"{name}.final_layer_norm")


def _transposed(graph: Graph, value: str) -> str:
    return graph.op("Transpose", value, perm=[0, 2, 1])
