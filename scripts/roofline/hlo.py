"""Lists the kernels of an optimized HLO module, with the bytes and matmul FLOPs of each."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) \([^\n]*\{\n(.*?)^\}", re.M | re.S)
_INSTRUCTION = re.compile(r"%(\S+) = (.+?) ([a-z][-a-z]*)\(([^)]*)\)(.*)")
_ARRAY_TYPE = re.compile(r"\b(?:pred|(?:bf|[fsuc])(\d+)\w*)\[([\d,]*)\]")
_REFERENCE = re.compile(r"%([-\w.]+)")
_FREE_OPCODES = {"after-all", "bitcast", "constant", "get-tuple-element", "parameter", "tuple"}
_FREE_OPCODES |= {"partition-id", "replica-id"}
_COLLECTIVES = ("all-reduce", "all-gather", "all-to-all", "reduce-scatter", "collective-")
_SLICING_OPCODES = {"slice", "dynamic-slice", "gather"}
_UPDATE_OPERAND_INDEX = {"dynamic-update-slice": 1, "scatter": 2}
_LABEL_DEPTH = 2


class Kernel(NamedTuple):
    kind: str
    """"matmul", "collective", "predicate" (the host reads a value from the device) or "other"."""
    label: str
    launch_count: float
    byte_count: int = 0
    flop_count: int = 0


@dataclass(frozen=True, eq=False)
class Instruction:
    result_type: str
    opcode: str
    operands: list[Instruction]
    attributes: str

    @property
    def byte_count(self) -> int:
        arrays = _ARRAY_TYPE.findall(self.result_type)
        if "cublas" in self.attributes:  # The other result is a workspace.
            arrays = arrays[:1]
        return sum(int(bits or 8) * math.prod(_parse_integers(x)) for bits, x in arrays) // 8

    @property
    def shape(self) -> list[int]:
        return _parse_integers(_ARRAY_TYPE.findall(self.result_type)[0][1])

    @property
    def flop_count(self) -> int:
        """Of a `dot` or a cuBLAS call. 0 for any other instruction."""
        match = re.search(r"lhs_contracting_dim\w*\W*?[{\[]([^}\]]*)", self.attributes)
        if not match:
            return 0
        contracted_sizes = (self.operands[0].shape[axis] for axis in _parse_integers(match[1]))
        return 2 * math.prod(self.shape) * math.prod(contracted_sizes)

    @property
    def label(self) -> str:
        """The end of the JAX name stack, without layer indices."""
        name = re.search(r'op_name="([^"]*)', self.attributes)
        scopes = name[1].split("/")[-_LABEL_DEPTH:] if name else [self.opcode]
        return re.sub(r"_\d+", "", "/".join(scopes))


class Module:
    def __init__(self, text: str) -> None:
        self.computations: dict[str, list[Instruction]] = {}
        for is_entry, name, body in _COMPUTATION.findall(re.sub(r"/\*.*?\*/", "", text)):
            by_name: dict[str, Instruction] = {}
            for result, result_type, opcode, arguments, attributes in _INSTRUCTION.findall(body):
                operands = [by_name[x] for x in _REFERENCE.findall(arguments)]
                by_name[result] = Instruction(result_type, opcode, operands, attributes)
            self.computations[name] = list(by_name.values())
            if is_entry:
                self.entry = self.computations[name]

    def list_kernels(self, trip_counts: Sequence[float]) -> list[Kernel]:
        """A data-dependent loop inside n others runs `trip_counts[n]` times.

        A conditional takes the branch with the most kernels.
        """

        def iter_kernels(
            computation: list[Instruction], count: float, depth: int
        ) -> Iterator[Kernel]:
            for instruction in computation:
                callees = self._get_callees(instruction)
                match instruction.opcode:
                    case "while":
                        static = re.search(r"known_trip_count\D+(\d+)", instruction.attributes)
                        trip_count = int(static[1]) if static else trip_counts[depth]
                        if not static:
                            yield Kernel("predicate", "while", count * (trip_count + 1))
                        for callee in callees:
                            yield from iter_kernels(
                                callee, count * trip_count, depth + (not static)
                            )
                    case "conditional":
                        yield Kernel("predicate", "conditional", count)
                        yield from max(
                            (list(iter_kernels(x, count, depth)) for x in callees), key=len
                        )
                    case "call" | "async-start" | "fusion-start":
                        yield from iter_kernels(callees[0], count, depth)
                    case opcode if opcode not in _FREE_OPCODES and not opcode.endswith("-done"):
                        yield self._make_kernel(instruction, count)

        return list(iter_kernels(self.entry, 1, 0))

    def _get_callees(self, instruction: Instruction) -> list[list[Instruction]]:
        names = _REFERENCE.findall(instruction.attributes)
        return [self.computations[name] for name in names if name in self.computations]

    def _make_kernel(self, instruction: Instruction, count: float) -> Kernel:
        operand_bytes = sum(x.byte_count for x in instruction.operands)
        if instruction.opcode.startswith(_COLLECTIVES):
            return Kernel("collective", instruction.opcode, count, operand_bytes)
        if instruction.opcode == "fusion":
            (body,) = self._get_callees(instruction)
            flop_count = sum(x.flop_count for x in body)
            byte_count = _count_fusion_bytes(instruction, body)
        else:
            flop_count, byte_count = instruction.flop_count, operand_bytes + instruction.byte_count
        kind = "matmul" if flop_count else "other"
        return Kernel(kind, instruction.label, count, byte_count, flop_count)


def _count_fusion_bytes(fusion: Instruction, body: list[Instruction]) -> int:
    """A slice reads only its part of an operand, and an in-place update writes only its part."""
    parameters = {x: x for x in body if x.opcode == "parameter"}  # By each alias of a parameter.
    read_bytes, updated_bytes = dict.fromkeys(parameters, 0), 0
    for instruction in body:
        opcode, operands = instruction.opcode, instruction.operands
        if opcode == "bitcast" and operands[0] in parameters:
            parameters[instruction] = parameters[operands[0]]
            continue
        sizes = [x.byte_count for x in operands]
        if opcode in _SLICING_OPCODES:
            sizes[0] = instruction.byte_count
        elif opcode in _UPDATE_OPERAND_INDEX:
            sizes[0] = 0
            updated_bytes += sizes[_UPDATE_OPERAND_INDEX[opcode]]
        for operand, size in zip(operands, sizes, strict=True):
            if operand in parameters:
                read_bytes[parameters[operand]] += size
    total_read_bytes = sum(min(size, x.byte_count) for x, size in read_bytes.items())
    return total_read_bytes + (updated_bytes or fusion.byte_count)


def _parse_integers(text: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", text)]
