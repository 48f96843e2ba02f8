"""Writing the nodes of an ONNX graph as arithmetic."""

from typing import TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

# An integer is a constant of 64 bits, and a float one of 32.
Operand: TypeAlias = "Value | int | float | list[int]"


class Nodes:
    """The nodes so far. The names of their outputs start with `prefix`."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.nodes: list[onnx.NodeProto] = []

    def add(self, operation: str, *inputs: Operand, **options: object) -> "Value":
        names = [each.name if isinstance(each, Value) else self._constant(each) for each in inputs]
        output = f"{self._prefix}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operation, names, [output], **options))  # type: ignore[arg-type]
        return Value(self, output)

    def rename(self, value: "Value", name: str) -> None:
        self.nodes.append(helper.make_node("Identity", [value.name], [name]))

    def _constant(self, numbers: int | float | list[int]) -> str:
        array = np.array(numbers, np.float32 if isinstance(numbers, float) else np.int64)
        return self.add("Constant", value=numpy_helper.from_array(array)).name


class Value:
    """A tensor among some nodes."""

    def __init__(self, nodes: Nodes, name: str) -> None:
        self._nodes = nodes
        self.name = name

    def apply(self, operation: str, *others: Operand, **options: object) -> "Value":
        return self._nodes.add(operation, self, *others, **options)

    def __add__(self, other: Operand) -> "Value":
        return self.apply("Add", other)

    def __sub__(self, other: Operand) -> "Value":
        return self.apply("Sub", other)

    def __mul__(self, other: Operand) -> "Value":
        return self.apply("Mul", other)

    def __mod__(self, other: int) -> "Value":
        return self.apply("Mod", other)

    def __neg__(self) -> "Value":
        return self.apply("Neg")
