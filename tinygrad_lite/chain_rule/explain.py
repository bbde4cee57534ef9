"""`tg.explain`: the derivation for one value, for a whole array, or for the whole backward pass."""

from typing import Any, overload

from ..arrays.array import Array
from ..core.value import Value
from .backward_table import BackwardPass
from .contraction import ContractedGraph
from .derivation import Derivation
from .matrices.derivation import MatrixDerivation
from .matrices.finding import find, is_an_array
from .matrices.form import Form, form_of
from .path_analysis import PathAnalysis


def build_matrix_derivation(
    graph: ContractedGraph, wrt: object, digits: int, matrix_form: Form | None = None
) -> MatrixDerivation | None:
    """Return the derivation for `wrt` if it is an array, an array's label or a layer, otherwise None.

    `matrix_form` is the matrix form of `graph`, if the caller already has it.
    """
    may_be_array_label = (
        isinstance(wrt, str)
        and wrt.strip() not in graph.nodes_by_name
        and all(node.label != wrt for node in graph.named_nodes)
    )
    if not is_an_array(wrt) and not may_be_array_label:
        return None
    matrix_form = matrix_form or form_of(graph)
    match = find(matrix_form, graph, wrt)
    return None if match is None else MatrixDerivation(graph, matrix_form, *match, digits)


@overload
def explain(output: Value, wrt: None = None, *, expand: bool = False, digits: int = 4) -> BackwardPass: ...
@overload
def explain(output: Value, wrt: Value, *, expand: bool = False, digits: int = 4) -> Derivation: ...
@overload
def explain(output: Value, wrt: Array, *, expand: bool = False, digits: int = 4) -> MatrixDerivation: ...
@overload  # A label may name a Value or an array, so the result's type is not known statically.
def explain(output: Value, wrt: object, *, expand: bool = False, digits: int = 4) -> Any: ...
def explain(
    output: Value, wrt: object = None, *, expand: bool = False, digits: int = 4
) -> BackwardPass | Derivation | MatrixDerivation:
    """Derive ∂output/∂wrt by the chain rule, in symbols and in numbers of `digits` significant digits.

    `wrt` is a Value or a label. A weight has three terms at any depth; `expand=True` lists every factor
    instead. For an array, its label or an `nn.Layer`, the result is the matrix form. Without `wrt`, it is
    the whole backward pass as a table. It needs no `backward()`, and neither reads nor changes `.grad`.
    """
    graph = ContractedGraph(output, keep_nodes=[wrt])
    if wrt is None:
        return BackwardPass(PathAnalysis(graph), digits)
    matrix_derivation = build_matrix_derivation(graph, wrt, digits)
    return matrix_derivation or Derivation(PathAnalysis(graph), graph.find_node(wrt), expand, digits)
