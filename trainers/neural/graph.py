"""Rewrites the traced graph of one step for display, so that its top level reads like a diagram."""

import re
from collections.abc import Callable, Container
from typing import Any

import tensorflow as tf

from .network import Network

_ARGUMENT_NAMES = {"rows": "Input/rows", "rate": "Optimizer/learning_rate", "step": "Input/step"}


def serialize_step_graph(network: Network, graph: Any) -> bytes:
    """Serialize the traced `graph` of one training step, with variables and arguments moved into their scopes."""
    tags = network.get_tags()
    variables = {id(variable.value.handle): tags[id(variable)] for variable in network.model.variables}
    captured = {inner.op.name: variables.get(id(outer)) for outer, inner in graph.captures}
    prefix = f"{network.model.name}(_\\d+)?/"

    def get_display_name(name: str) -> str:
        name = captured.get(name) or _ARGUMENT_NAMES.get(name, name)
        name = re.sub(r"^gradient_tape/", "Optimizer/gradients/", name)
        if match := re.match(prefix, name):  # Keras scopes its layers as dense_1, where their variables say dense
            name = re.sub(r"^([^/]+)_1/", r"\1/", name[match.end() :])
        return name

    return serialize_scoped_graph(graph, get_display_name, {name for name, tag in captured.items() if tag})


def serialize_scoped_graph(
    graph: Any, get_display_name: Callable[[str], str] = str, variables: Container[str] = ()
) -> bytes:
    """Serialize the nodes of `graph` that are in a name scope, renamed by `get_display_name`."""
    definition = graph.as_graph_def()
    nodes = [node for node in definition.node if "/" in get_display_name(node.name)]
    kept_names = {node.name for node in nodes}
    for node in nodes:
        sources = [source.partition(":") for source in node.input if source.partition(":")[0] in kept_names]
        node.input[:] = [get_display_name(name) + colon + output for name, colon, output in sources]
        if node.name in variables:
            node.op = "VarHandleOp"
        node.name = get_display_name(node.name)
        _remove_large_attributes(node)
    return bytes(tf.compat.v1.GraphDef(node=nodes, versions=definition.versions).SerializeToString())


def _remove_large_attributes(node: Any) -> None:
    """Remove colocation constraints, and attributes over 1 kB, from `node`."""
    for key in [key for key, value in node.attr.items() if key == "_class" or value.ByteSize() > 1024]:
        del node.attr[key]
