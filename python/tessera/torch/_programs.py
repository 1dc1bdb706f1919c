"""An exported program as the inputs, operators and outputs of a graph."""

import dataclasses
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

import tessera
from tessera.torch._calls import Call, Operator, Symbol
from tessera.torch._rules import keep_whole, translate_call

# These read only the shape and dtype of their first argument.
FACTORIES = {"empty_like", "full_like", "ones_like", "zeros_like"}
FACTORIES |= {"new_empty", "new_full", "new_ones", "new_zeros"}
STATE = InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR


def symbol_of(name: str, example: Any) -> Symbol:
    if not isinstance(example, torch.Tensor) or any(type(n) is not int for n in example.shape):
        raise tessera.UnsupportedError(
            f"{name} is not a tensor of a fixed shape; export the module without dynamic shapes, "
            "and without sizes or numbers that come from a tensor's values"
        )
    return Symbol(name, tuple(example.shape), example.dtype)


def may_alias(node: Node) -> bool:
    """Whether a node's result may share memory with a tensor that has another name."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return True
    schema = node.target._schema
    is_view = any(r.alias_info and not r.alias_info.is_write for r in schema.returns)
    return is_view or schema.name in ("aten::dropout", "aten::type_as", "aten::einsum")


def out_of_place(node: Node) -> Any:
    """Export renames a tensor that is written, so a write that no view shares needs no more."""
    target: Any = node.target
    if not target._schema.is_mutable:
        return target
    namespace, kind = target._schema.name.split("::")
    written = node.args[0]
    packet = getattr(getattr(torch.ops, namespace), kind.removesuffix("_"), None)
    twin = getattr(packet, target._overloadname, None)
    has_twin = twin is not None and not twin._schema.is_mutable and isinstance(written, Node)
    if has_twin and not any(map(may_alias, [written, *written.users])):
        return twin
    raise tessera.UnsupportedError(
        f"{node.name} ({target}) writes to an input, a buffer or a tensor that has views; for the "
        "last, give program.run_decompositions({}), which has no such writes"
    )


class Translation:
    """It keeps none of the program's tensors."""

    def __init__(self, program: ExportedProgram) -> None:
        self.state: dict[str, Symbol] = {}
        """Parameters, buffers and constant tensors. Tied ones have one symbol."""
        self.arguments: list[Any] = []
        """For each leaf of the arguments, a symbol or the constant that it was exported with."""
        self.constants: dict[Symbol, Call] = {}
        """The tensors that depend on no input, such as a causal mask, in order."""
        self.operators: list[Operator] = []
        self.trainable: set[Symbol] = set()
        """The inputs that a gradient reaches."""
        self.unreached: set[Symbol] = set()
        """The others that require one."""
        self.in_spec, self.out_spec = program.call_spec.in_spec, program.call_spec.out_spec
        for spec in program.graph_signature.output_specs:
            if spec.kind is not OutputKind.USER_OUTPUT:
                raise tessera.UnsupportedError(f"the module writes to {spec.target}")
        results = self._read_graph(program.graph_module, self._read_inputs(program), "", False)
        self.outputs = self._separate(results)
        """For each leaf of the result, a symbol of its own or a constant."""
        self.used_constants: list[Symbol] = []
        """Those that an operator reads."""
        self._prune()

    @property
    def tensor_arguments(self) -> list[Symbol]:
        return [leaf for leaf in self.arguments if isinstance(leaf, Symbol)]

    @property
    def tensor_outputs(self) -> list[Symbol]:
        return [leaf for leaf in self.outputs if isinstance(leaf, Symbol)]

    def _read_inputs(self, program: ExportedProgram) -> list[Any]:
        tensors, inputs = {**program.constants, **program.state_dict}, []
        by_identity: dict[int, Symbol] = {}
        nodes = program.graph.find_nodes(op="placeholder")
        for spec, node in zip(program.graph_signature.input_specs, nodes, strict=True):
            example = node.meta.get("val")
            if spec.kind in STATE:
                example = tensors[spec.target]
                value: Any = by_identity.setdefault(id(example), symbol_of(spec.target, example))
                self.state[spec.target] = value
            elif spec.kind is InputKind.USER_INPUT:
                is_constant = hasattr(spec.arg, "value")
                value = spec.arg.value if is_constant else symbol_of(node.name, example)
                self.arguments.append(value)
            else:
                raise tessera.UnsupportedError(f"{node.name} is a {spec.kind.name.lower()} input")
            may_train = spec.kind in (InputKind.PARAMETER, InputKind.USER_INPUT)
            if may_train and isinstance(value, Symbol) and example.requires_grad:
                self.trainable.add(value)
            inputs.append(value)
        return inputs

    def _read_graph(
        self, module: GraphModule, inputs: Iterable[Any], prefix: str, detaches: bool
    ) -> Any:
        values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node in module.graph.nodes:
            args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
            name = prefix + node.name
            # A parameter at the top of the module may have a name such as "mean".
            name += ":call" if name in self.state else ""
            if node.op == "output":
                return args[0]
            if node.op == "get_attr":
                values[node] = getattr(module, node.target)
            elif node.target is operator.getitem:
                values[node] = args[0][args[1]]
            elif isinstance(node.target, torch._ops.OpOverload):
                values[node] = self._read_call(node, name, args, kwargs, detaches)
            elif node.op != "placeholder":
                values[node] = self._read_region(node, name, args, detaches)

    def _read_region(self, node: Node, name: str, args: Sequence[Any], detaches: bool) -> Any:
        kind = getattr(node.target, "__name__", node.target)
        if kind == "wrap_with_set_grad_enabled":
            return self._read_graph(args[1], args[2:], f"{name}:", not args[0])
        if kind == "wrap_with_autocast" and not args[2]:
            return self._read_graph(args[4], args[5:], f"{name}:", detaches)
        advice = "; give program.run_decompositions({})" if kind == "wrap_with_autocast" else ""
        raise tessera.UnsupportedError(f"{name} calls {kind}, which a graph cannot hold{advice}")

    def _read_call(self, node: Node, name: str, args: Any, kwargs: Any, detaches: bool) -> Any:
        target, example = out_of_place(node), node.meta.get("val")

        def read(result: Symbol, item: int | None = None) -> Symbol:
            return self._add(Call(name, target, args, dict(kwargs), result, item), detaches)

        if isinstance(example, list | tuple):
            return [
                None if piece is None else read(symbol_of(f"{name}:{i}", piece), i)
                for i, piece in enumerate(example)
            ]
        return None if example is None else read(symbol_of(name, example))  # None: an assertion.

    def _add(self, call: Call, detaches: bool) -> Symbol:
        if call["running_mean"] and (call["training"] or call["use_input_stats"]):
            raise tessera.UnsupportedError(f"{call.name} writes to {call['running_mean'].name}")
        if call.kind in FACTORIES:
            like = dataclasses.replace(call.first, name=f"{call.name}:like")
            call.args = (self._add_empty(like), *call.args[1:])
        if not call.is_random and all(tensor in self.constants for tensor in call.tensors):
            self.constants[call.result] = call
            return call.result
        if call.tensors:
            result = translate_call(call)
        else:  # An operator needs an input, which Call.invoke ignores.
            unused = self._add_empty(Symbol(f"{call.name}:input", (), torch.int8))
            result = keep_whole(call, [unused])
        if detaches and not call.operators:
            call.operators.append(identity(result, call.result))
            result = call.result
        self.operators += [
            dataclasses.replace(op, detaches=True) if detaches else op for op in call.operators
        ]
        return result

    def _add_empty(self, symbol: Symbol) -> Symbol:
        kwargs = {"dtype": symbol.dtype, "device": torch.device("cpu")}
        target = torch.ops.aten.empty.memory_format
        self.constants[symbol] = Call(symbol.name, target, (symbol.shape,), kwargs, symbol)
        return symbol

    def _separate(self, results: Sequence[Any]) -> list[Any]:
        """An output that is an input or an earlier output gets a view, for a layout of its own."""
        unclaimed, outputs = {op.result for op in self.operators}, []
        for place, result in enumerate(results):
            if isinstance(result, Symbol) and result not in unclaimed:
                view = dataclasses.replace(result, name=f"output:{place}")
                self.operators.append(identity(result, view))
                result = view
            unclaimed -= {result}
            outputs.append(result)
        return outputs

    def _prune(self) -> None:
        """Drops what no output depends on."""
        needed, reached, kept = set(self.tensor_outputs), set(self.tensor_outputs), []
        for op in reversed(self.operators):
            if op.result in needed:
                kept.append(op)
                needed.update(op.inputs)
            if op.result in reached and op.result.is_inexact and not op.detaches:
                reached.update(op.inputs)
        self.operators = kept[::-1]
        self.unreached = self.trainable - reached
        self.trainable &= reached
        self.used_constants = [symbol for symbol in self.constants if symbol in needed]


def identity(source: Symbol, result: Symbol) -> Operator:
    return Operator(result, "...->...", (source,), lambda _, x: x)
