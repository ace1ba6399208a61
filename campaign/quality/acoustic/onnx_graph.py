"""Builds an ONNX graph from published safetensors. The usual exporters need torch."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from safetensors import safe_open

_RUNTIME = "com.microsoft"  # the domain of ONNX Runtime's own operators
_OPSETS = {"": 17, _RUNTIME: 1}
_IR_VERSION = 8
_LARGEST_WEIGHT = 63  # with all eight bits, the sums overflow on an x86 CPU without VNNI


class Graph:
    """A graph under construction. Each method adds an operation, and returns the name of its result."""

    def __init__(self, weights: Path) -> None:
        self._weights = weights
        opsets = [helper.make_opsetid(*opset) for opset in _OPSETS.items()]
        self._model = helper.make_model(helper.make_graph([], "", [], []), opset_imports=opsets, ir_version=_IR_VERSION)
        self._graph = self._model.graph
        self._graph.name = "converted"

    def read(self, name: str) -> NDArray[np.float32]:
        with safe_open(self._weights, "numpy") as file:  # opened each time, or every page that was read stays resident
            return np.asarray(file.get_tensor(name), np.float32)

    def input(self, name: str, shape: list[int | str]) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        return name

    def output(self, name: str, value: str) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))

    def op(self, kind: str, *inputs: str | NDArray[Any] | list[int], **attributes: Any) -> str:
        """Any operator. An input is the name of a result, or a constant."""
        names = [each if isinstance(each, str) else self._constant(np.asarray(each)) for each in inputs]
        result = f"{kind}_{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(kind, names, [result], **attributes))
        return result

    def linear(self, value: str, name: str) -> str:
        """The linear layer of this name, in int8, with one scale for each row of its weight."""
        weight, bias = self.read(f"{name}.weight"), self.read(f"{name}.bias")
        scale = np.maximum(np.abs(weight).max(axis=1), np.finfo(np.float32).eps) / _LARGEST_WEIGHT
        rounded = np.rint(weight.T / scale).astype(np.int8)
        zero_point = np.zeros(len(scale), np.int8)
        return self.op("DynamicQuantizeMatMul", value, rounded, scale, zero_point, bias, domain=_RUNTIME)

    def layer_norm(self, value: str, name: str) -> str:
        return self.op("LayerNormalization", value, self.read(f"{name}.weight"), self.read(f"{name}.bias"))

    def gelu(self, value: str) -> str:
        return self.op("Gelu", value, domain=_RUNTIME)

    def attention(self, query: str, key: str, value: str, *, heads: int) -> str:
        return self.op("MultiHeadAttention", query, key, value, num_heads=heads, domain=_RUNTIME)

    def save(self, path: Path) -> None:
        onnx.save(self._model, path)

    def _constant(self, array: NDArray[Any]) -> str:
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name
