"""The network as an ONNX graph with eight-bit matrices.

It is built by hand because onnxruntime's quantiser uses one scale for a whole batch, so a verdict
would depend on the other sentences in the batch. Here each token has its own scale.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from biaseval.judges._local.manifest import LONGEST_ROW
from biaseval.training._encoder import Encoder

CONSTANT = "constant:"
_RUNTIME_DOMAIN = "com.microsoft"


def build_graph(encoder: Encoder, stored: Mapping[str, NDArray[Any]]) -> ModelProto:
    """Build the graph. An adapter's graph holds no weights, and takes embeddings as its input."""
    builder = _GraphBuilder(encoder)
    builder.nodes.append(helper.make_node("Identity", [builder.logits()], ["logits"]))
    shape: list[str | int] = ["rows", "length"]
    if encoder.base:
        tokens = helper.make_tensor_value_info("tokens", TensorProto.FLOAT, [*shape, builder.width])
        weights = [_external_tensor(name, array) for name, array in stored.items()]
    else:
        tokens = helper.make_tensor_value_info("tokens", TensorProto.INT64, shape)
        weights = [numpy_helper.from_array(array, name) for name, array in stored.items()]
    graph = helper.make_graph(
        builder.nodes,
        "judge",
        [tokens, helper.make_tensor_value_info("in_sentence", TensorProto.BOOL, shape)],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["rows", "outputs"])],
        [*weights, *builder.constants.values()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(_RUNTIME_DOMAIN, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def _external_tensor(name: str, array: NDArray[Any]) -> TensorProto:
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = TensorProto(name=name, dims=array.shape, data_type=kind)
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="supplied-at-load")
    return tensor


class _GraphBuilder:
    """Each method adds nodes and returns the name of their result. It mirrors `Network`."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self.width: int = encoder.weights["words"].shape[1]
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, TensorProto] = {}
        self.length = self.op("Shape", "in_sentence", start=1)

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind}:{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def constant(self, value: float | list[int], dtype: type = np.int64) -> str:
        name = f"{CONSTANT}{dtype.__name__}:{value}"
        self.constants[name] = numpy_helper.from_array(np.array(value, dtype), name)
        return name

    def logits(self) -> str:
        op = self.op
        states = self.normalise(self.embed(), "embedded")
        distances = self.distances() if self.encoder.relative else None
        for layer in range(self.encoder.layers):
            mixed = self.linear(
                self.quantise(self.attend(states, layer, distances)), f"{layer}.mix"
            )
            states = self.normalise(op("Add", states, mixed), f"{layer}.attended")
            wide = self.gelu(self.linear(self.quantise(states), f"{layer}.widen"))
            narrow = self.linear(self.quantise(wide), f"{layer}.narrow")
            if self.encoder.relative:
                outliers = op("Gather", wide, f"{layer}.narrow.weight.neurons", axis=2)
                narrow = op(
                    "Add", narrow, op("MatMul", outliers, f"{layer}.narrow.weight.outliers")
                )
            states = self.normalise(op("Add", states, narrow), f"{layer}.out")

        middle = self.constant([1])
        share = op("Unsqueeze", op("Cast", "in_sentence", to=TensorProto.FLOAT), middle)
        share = op("Div", share, op("ReduceSum", share, self.constant([2])))
        by_token = op("MatMul", states, op("Transpose", "head.weight"))
        if self.encoder.relative:
            pooled = self.gelu(self.linear(self.quantise(states), "pooler"))
            entailed = op("MatMul", pooled, op("Transpose", "head.entailment"))
            by_token = op("Add", by_token, op("Gather", entailed, self.constant([0]), axis=1))
        return op("Add", op("Squeeze", op("MatMul", share, by_token), middle), "head.bias")

    def embed(self) -> str:
        op = self.op
        words = "tokens"
        if not self.encoder.base:
            scale = op("Unsqueeze", op("Gather", "words.scale", words), self.constant([2]))
            words = op("Mul", op("Cast", op("Gather", "words", words), to=TensorProto.FLOAT), scale)
        if self.encoder.relative:
            return words
        positions = op("Slice", "positions", self.constant([0]), self.length)
        segment = op("Cast", op("Not", "in_sentence"), to=TensorProto.INT64)
        return op("Add", op("Add", words, positions), op("Gather", "segments", segment))

    def quantise(self, states: str) -> tuple[str, str]:
        op, one = self.op, self.constant(1, np.float32)
        peak = op("ReduceMax", op("Abs", states), axes=[-1])
        step = op("Mul", peak, self.constant(1 / 127, np.float32))
        scaled = op("Div", states, op("Add", step, self.constant(1e-12, np.float32)))
        return op("QuantizeLinear", scaled, one, self.constant(128, np.uint8)), step

    def linear(self, quantised: tuple[str, str], name: str) -> str:
        states, step = quantised
        scales = self.constant(1, np.float32), f"{name}.weight.scale"
        inputs = states, f"{name}.weight", *scales, self.constant(128, np.uint8)
        product = self.op("MatMulIntegerToFloat", *inputs, domain=_RUNTIME_DOMAIN)
        return self.op("Add", self.op("Mul", product, step), f"{name}.bias")

    def gelu(self, states: str) -> str:
        return self.op("Gelu", states, domain=_RUNTIME_DOMAIN)

    def normalise(self, states: str, name: str) -> str:
        weights = f"{name}.weight", f"{name}.bias"
        return self.op("LayerNormalization", states, *weights, epsilon=self.encoder.epsilon)

    def by_head(self, quantised: tuple[str, str], name: str, order: list[int]) -> str:
        shape = self.constant([0, 0, self.encoder.heads, -1])
        split = self.op("Reshape", self.linear(quantised, name), shape)
        return self.op("Transpose", split, perm=order)

    def attend(self, states: str, layer: int, distances: tuple[tuple[str, str], str] | None) -> str:
        op, quantised = self.op, self.quantise(states)
        query, key, value = (
            self.by_head(quantised, f"{layer}.{part}", [0, 2, 1, 3])
            for part in ("query", "key", "value")
        )
        scores = op("MatMul", query, op("Transpose", key, perm=[0, 1, 3, 2]))
        if distances:
            table, index = distances
            for words, part, order in ((query, "key", [0, 1, 2, 3]), (key, "query", [0, 1, 3, 2])):
                against = op("MatMul", words, self.by_head(table, f"{layer}.{part}", [0, 2, 3, 1]))
                picks = op("Expand", op("Transpose", index, perm=order), op("Shape", scores))
                picked = op("GatherElements", against, picks, axis=3)
                scores = op("Add", scores, op("Transpose", picked, perm=order))
        scale = ((3 if distances else 1) * self.width / self.encoder.heads) ** -0.5
        weights = op("Softmax", op("Mul", scores, self.constant(scale, np.float32)), axis=-1)
        mixed = op("Transpose", op("MatMul", weights, value), perm=[0, 2, 1, 3])
        return op("Reshape", mixed, self.constant([0, 0, -1]))

    def distances(self) -> tuple[tuple[str, str], str]:
        """The embeddings of the distances that fit this length, and which one each pair has."""
        op, middle = self.op, self.constant([LONGEST_ROW])
        table = op(
            "Slice", "distances", op("Sub", middle, self.length), op("Add", middle, self.length)
        )
        steps = op("Range", self.constant(0), op("Squeeze", self.length), self.constant(1))
        down = op("Reshape", steps, self.constant([1, 1, -1, 1]))
        index = op("Add", op("Sub", down, steps), self.length)
        return self.quantise(op("Unsqueeze", table, self.constant([0]))), index
