"""Whisper's published safetensors, rewritten for CTranslate2. Its own converter needs torch and transformers."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2.specs import WhisperSpec  # type: ignore[import-untyped]
from numpy.typing import NDArray
from safetensors import safe_open


class _Weights:
    """Fills CTranslate2's layers from a safetensors file.

    Each tensor is read as it is needed, and kept in half precision, as faster-whisper's own models are.
    """

    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self, name: str) -> NDArray[np.float16]:
        with safe_open(self._path, "numpy") as file:  # opened each time, or every page that was read stays resident
            return np.asarray(file.get_tensor(f"model.{name}"), np.float16)

    def norm(self, spec: Any, name: str) -> None:
        spec.gamma, spec.beta = self.read(f"{name}.weight"), self.read(f"{name}.bias")

    def linear(self, spec: Any, *names: str) -> None:
        """Fuses several projections of one input into one. Whisper's key projections have no bias."""
        weights = [self.read(f"{name}.weight") for name in names]
        biases = [
            np.zeros(len(weight), np.float16) if name.endswith("k_proj") else self.read(f"{name}.bias")
            for name, weight in zip(names, weights, strict=True)
        ]
        spec.weight, spec.bias = np.concatenate(weights), np.concatenate(biases)

    def attention(self, spec: Any, name: str, *fused: str) -> None:
        self.norm(spec.layer_norm, f"{name}_layer_norm")
        for linear, projections in zip(spec.linear, (*fused, "out"), strict=True):
            self.linear(linear, *(f"{name}.{projection}_proj" for projection in projections.split()))

    def stack(self, spec: Any, name: str) -> None:
        spec.position_encodings.encodings = self.read(f"{name}.embed_positions.weight")
        self.norm(spec.layer_norm, f"{name}.layer_norm")
        for number, layer in enumerate(spec.layer):
            prefix = f"{name}.layers.{number}"
            self.attention(layer.self_attention, f"{prefix}.self_attn", "q k v")
            if name == "decoder":
                self.attention(layer.attention, f"{prefix}.encoder_attn", "q", "k v")
            self.norm(layer.ffn.layer_norm, f"{prefix}.final_layer_norm")
            self.linear(layer.ffn.linear_0, f"{prefix}.fc1")
            self.linear(layer.ffn.linear_1, f"{prefix}.fc2")


def convert(source: Path, output: Path) -> None:
    """Writes the model in the folder `source` into the folder `output`."""
    config, generation = (_json(source / name) for name in ("config.json", "generation_config.json"))
    sizes = (config[f"{stack}_{size}"] for stack in ("encoder", "decoder") for size in ("layers", "attention_heads"))
    spec, weights = WhisperSpec(*sizes), _Weights(source / "model.safetensors")
    weights.linear(spec.encoder.conv1, "encoder.conv1")
    weights.linear(spec.encoder.conv2, "encoder.conv2")
    weights.stack(spec.encoder, "encoder")
    weights.stack(spec.decoder, "decoder")
    spec.decoder.embeddings.weight = spec.decoder.projection.weight = weights.read("decoder.embed_tokens.weight")
    spec.register_vocabulary(_vocabulary(_json(source / "tokenizer.json"), config["vocab_size"]))
    spec.config.suppress_ids = generation["suppress_tokens"]
    spec.config.suppress_ids_begin = generation["begin_suppress_tokens"]
    spec.config.lang_ids = sorted(generation.get("lang_to_id", {}).values())
    spec.config.alignment_heads = generation.get("alignment_heads", [])
    spec.validate()
    spec.optimize(quantization="float16")
    spec.save(str(output))
    for name in ("tokenizer.json", "preprocessor_config.json"):
        shutil.copyfile(source / name, output / name)


def _vocabulary(tokenizer: dict[str, Any], size: int) -> list[str]:
    """The tokens in order. Older tokenizers leave out the timestamps, which come last and are 20 ms apart."""
    numbers = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    tokens = sorted(numbers, key=numbers.get)
    return [*tokens, *(f"<|{step * 0.02:.2f}|>" for step in range(size - len(tokens)))]


def _json(path: Path) -> Any:
    return json.loads(path.read_bytes())
