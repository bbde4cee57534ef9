"""Emit a loop body from its `PackPlan`. Packed carries stay in vector registers between iterations."""

from collections.abc import Sequence

from ..ir.structural_ops import Constant
from ..passes.lowered_ir import LoweredInstruction
from ..passes.slp_vectorizer import Pack, PackPlan, get_operand_packs
from .basic_block import BasicBlockEmitter
from .llvm_builder import round_up_to_power_of_two
from .scope import Scope
from .vector_builder import VectorBuilder


class PackEmitter:
    """Emits each pack of `plan` as one vector instruction, whose spare lanes repeat its last scalar.

    Create it before the loop, where it gathers the loop-invariant operands.
    """

    def __init__(self, scope: Scope, plan: PackPlan) -> None:
        self.plan = plan
        self._scope = scope
        max_pack_size = max(map(len, plan.packs.values()), default=1)
        self.vector = VectorBuilder(scope.function, round_up_to_power_of_two(max_pack_size))
        # One instruction stands for each pack. That of a carry pack or of gathered operands is an input.
        self._vector_nodes: dict[Pack, LoweredInstruction] = {}
        self._input_packs: dict[LoweredInstruction, Pack] = {}
        self._exact_nodes: set[LoweredInstruction] = set()
        self._carry_values: dict[Pack, str] = {}
        self._block = BasicBlockEmitter(self.vector, self._emit_input, self._exact_nodes, inlines_math=True)
        for operands in filter(plan.is_loop_invariant, plan.find_gathered_operands()):
            self.get_vector(operands)

    def emit_gather(self, scalars: list[str]) -> str:
        """Return a vector of the LLVM values `scalars`."""
        if len(set(scalars)) == 1:
            return self.vector.emit_broadcast(scalars[0])
        return self.vector.emit_pack(scalars + scalars[-1:] * (self.vector.lane_count - len(scalars)))

    def emit_carry_extraction(self, vectors: Sequence[str]) -> dict[LoweredInstruction, str]:
        """Return the scalar value of each packed carry, given one of `vectors` for each carry pack."""
        return {
            carry: self.vector.emit_extract(value, lane)
            for pack, value in zip(self.plan.carry_packs, vectors)
            for lane, carry in enumerate(pack)
        }

    def bind_carries(self, vectors: Sequence[str]) -> None:
        """Set the values of the carry packs at the start of an iteration."""
        self._carry_values = dict(zip(self.plan.carry_packs, vectors))

    def emit_schedule(self) -> None:
        """Emit every pack and every scalar instruction of the plan."""
        for group in self.plan.schedule:
            if group[0].operands and len(group) == 1:
                self._scope.emit_instructions(group)
            elif group[0].operands:
                self._emit_pack(group)
            self._scope.emitted_nodes.update(group)

    def emit_scalar(self, node: LoweredInstruction) -> str:
        """Extract the value of `node` from its pack."""
        pack = self.plan.packs[node]
        return self.vector.emit_extract(self.get_vector(pack), pack.index(node))

    def get_vector(self, nodes: Pack) -> str:
        """Return the vector of `nodes`, gathering it on first use if they are not a pack."""
        return self._block.get_value(self._get_vector_node(nodes))

    def _emit_pack(self, pack: Pack) -> None:
        vector_node = LoweredInstruction(
            pack[0].op, tuple(map(self._get_vector_node, get_operand_packs(pack)))
        )
        self._vector_nodes[pack] = vector_node
        if any(node in self._scope.block.exact_nodes for node in pack):
            self._exact_nodes.add(vector_node)
        self._block.emit_instructions([vector_node])

    def _get_vector_node(self, nodes: Pack) -> LoweredInstruction:
        if len(set(nodes)) == 1:
            nodes = nodes[:1]
            if type(nodes[0].op) is Constant:
                return nodes[0]
        if nodes not in self._vector_nodes:
            vector_input: LoweredInstruction = LoweredInstruction()
            self._vector_nodes[nodes] = vector_input
            self._input_packs[vector_input] = nodes
        return self._vector_nodes[nodes]

    def _emit_input(self, vector_input: LoweredInstruction) -> str:
        nodes = self._input_packs[vector_input]
        return self._carry_values.get(nodes) or self.emit_gather(list(map(self._scope.get_value, nodes)))
