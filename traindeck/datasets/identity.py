"""Numbers the duplicates of each example, and joins examples into the groups that a split keeps together."""

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.digests import Digests, mix_digests
from traindeck.datasets.schema_inference.inferred_inputs import InferredInputs


def number_duplicates(digests: Digests) -> Array:
    """Return each example's occurrence number, from 0, among the examples with its digest."""
    numbers, sorted_digests = np.zeros(len(digests), np.uint32), np.sort(digests)
    if (sorted_digests[1:] == sorted_digests[:-1]).any():
        numbers[np.argsort(digests, kind="stable")] = np.arange(len(digests)) - np.searchsorted(
            sorted_digests, sorted_digests
        )
    return numbers


def compute_duplicate_keys(content: InferredInputs, copy_numbers: Array) -> Digests:
    """Return keys that are equal for true duplicates, and differ for rows that are equal by chance."""
    return mix_digests(
        content.id_digests, 0 if content.by_chance is None else (copy_numbers * content.by_chance).astype(np.uint64)
    )


def merge_groups(keys: Digests, groups: Digests | None) -> Digests:
    """Return a digest that is equal for all examples connected by equal `keys` or equal nonzero `groups`.

    A group's digest does not depend on its members.
    """
    if groups is None:
        return keys
    group_keys = np.where(groups > 0, groups, keys)
    sorted_keys = np.sort(keys)
    if not (sorted_keys[1:] == sorted_keys[:-1]).any():
        return group_keys
    from scipy.sparse import coo_array, csgraph

    nodes, endpoints = np.unique(np.concatenate([keys, group_keys]), return_inverse=True)
    edges = coo_array((np.ones(len(keys), bool), tuple(endpoints.reshape(2, -1))), shape=(len(nodes), len(nodes)))
    count, component = csgraph.connected_components(edges, directed=False)
    lowest, example_components = np.full(count, np.iinfo(np.uint64).max, np.uint64), component[endpoints[: len(keys)]]
    np.minimum.at(lowest, example_components, group_keys)
    return np.asarray(lowest[example_components])
