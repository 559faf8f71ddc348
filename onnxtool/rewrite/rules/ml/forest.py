"""Reads both encodings of tree ensembles into one set of tables."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onnxtool.rewrite.rules.ml.scores import numbers
from onnxtool.rewrite.tensor import Array, Call, Declined

MAX_DEPTH = 256
ABOVE, EQUAL, BELOW, MISSING = range(4)  # where a feature lies beside a node's threshold

# For each mode, in TreeEnsemble's order, the cases that take the true branch.
_MODES = {
    "BRANCH_LEQ": (0, 1, 1, 0),
    "BRANCH_LT": (0, 0, 1, 0),
    "BRANCH_GTE": (1, 1, 0, 0),
    "BRANCH_GT": (1, 0, 0, 0),
    "BRANCH_EQ": (0, 1, 0, 0),
    "BRANCH_NEQ": (1, 0, 1, 1),
    "BRANCH_MEMBER": (0, 1, 0, 0),
}
_MEMBER = list(_MODES).index("BRANCH_MEMBER")


@dataclass
class Forest:
    """The nodes of all trees. The `leaves` come first, and every way from a leaf leads back to it."""

    leaves: int
    roots: Array
    features: Array
    thresholds: Array
    ways: Array  # nodes × the four cases
    voters: Array  # with the next two, a row for each vote: its leaf, its target and its weight
    targets: Array
    weights: Array

    @cached_property
    def levels(self) -> list[tuple[Array, Array]]:
        """The trees and nodes that can be reached in each number of steps."""
        trees, nodes = np.arange(len(self.roots)), self.roots
        found: list[tuple[Array, Array]] = []
        while len(nodes):
            if len(found) > MAX_DEPTH:
                raise Declined(f"a tree is more than {MAX_DEPTH} deep, or has a cycle")
            found.append((trees, nodes))
            inner = nodes >= self.leaves
            pairs = np.unique(trees[inner, None] * len(self.ways) + self.ways[nodes[inner]])
            trees, nodes = np.divmod(pairs, len(self.ways))
        return found

    @cached_property
    def ends(self) -> tuple[Array, Array]:
        """Each tree with each leaf that it can end in."""
        trees, nodes = map(np.concatenate, zip(*self.levels, strict=True))
        return trees[nodes < self.leaves], nodes[nodes < self.leaves]

    def voted(self, count: int) -> Array:
        """Whether each leaf has a vote for each target."""
        table = np.zeros((self.leaves, count), bool)
        table[self.voters, self.targets] = True
        return table

    def always_voted(self, count: int) -> Array:
        """For each target, whether some tree votes for it in every leaf."""
        trees, leaves = self.ends
        sizes = np.bincount(trees)
        return np.array([(np.bincount(trees, votes[leaves]) == sizes).any() for votes in self.voted(count).T])


def _ways(node: Call, modes: Array, true: Array, false: Array, chosen: Array | slice) -> Array:
    holds = np.array(list(_MODES.values()), bool)[modes]
    if tracks := node["nodes_missing_value_tracks_true"]:
        holds[:, MISSING] |= np.array(tracks, bool)[chosen]
    return np.where(holds, true[:, None], false[:, None])


def _with_leaves(leaves: int, features: Array, thresholds: Array, ways: Array) -> tuple[Array, Array, Array]:
    stay = np.repeat(np.arange(leaves)[:, None], 4, axis=1)
    return np.pad(features, (leaves, 0)), np.pad(thresholds, (leaves, 0)), np.concatenate([stay, ways])


def by_ids(node: Call, prefix: str) -> Forest:
    """TreeEnsembleClassifier and TreeEnsembleRegressor, whose votes are called class_… and target_…"""
    codes = {name: code for code, name in enumerate(_MODES) if code != _MEMBER} | {"LEAF": -1}
    names = node["nodes_modes"]
    if unknown := set(names) - set(codes):
        node.decline(f"it has the unknown mode {min(unknown)}")
    modes = np.array([codes[name] for name in names])
    trees, ids, inner = np.array(node["nodes_treeids"]), np.array(node["nodes_nodeids"]), modes >= 0
    leaves = int((~inner).sum())
    places = np.where(inner, leaves + inner.cumsum(), (~inner).cumsum()) - 1
    keys = (trees << 32) + ids
    order = np.argsort(keys)

    def find(in_trees: Array, with_ids: Array) -> Array:
        wanted = (in_trees << 32) + with_ids
        found = order[np.searchsorted(keys, wanted, sorter=order) % len(keys)]
        if (keys[found] != wanted).any():
            node.decline("it refers to a node that its tree lacks")
        return places[found]

    true, false = (find(trees[inner], np.array(node[f"nodes_{s}nodeids"])[inner]) for s in ("true", "false"))
    tables = _with_leaves(
        leaves,
        np.array(node["nodes_featureids"])[inner],
        numbers(node, "nodes_values")[inner],
        _ways(node, modes[inner], true, false, inner),
    )
    roots = places[np.sort(np.unique(trees, return_index=True)[1])]
    voters = find(np.array(node[f"{prefix}_treeids"]), np.array(node[f"{prefix}_nodeids"]))
    votes = voters, np.array(node[f"{prefix}_ids"]), numbers(node, f"{prefix}_weights")
    return Forest(leaves, roots, *tables, *(column[voters < leaves] for column in votes))


def by_positions(node: Call) -> Forest:
    """TreeEnsemble."""
    weights, modes = node["leaf_weights"], node["nodes_modes"]
    leaves = len(weights)
    true, false = (
        np.array(node[f"nodes_{side}nodeids"]) + np.where(node[f"nodes_{side}leafs"], 0, leaves)
        for side in ("true", "false")
    )
    features, thresholds = list(node["nodes_featureids"]), list(node["nodes_splits"])
    ways = _ways(node, modes, true, false, slice(None)).tolist()

    def search(members: Array, origin: int) -> int:
        """A test for a set becomes a binary search in it."""
        if not len(members):
            return int(false[origin])
        half = len(members) // 2
        above, below = search(members[half + 1 :], origin), search(members[:half], origin)
        features.append(features[origin])
        thresholds.append(members[half])
        ways.append([above, true[origin], below, ways[origin][MISSING]])
        return leaves + len(ways) - 1

    listed = node.get("membership_values", np.zeros(0))
    sets = np.split(listed, np.flatnonzero(np.isnan(listed)))
    for origin, members in zip(np.flatnonzero(modes == _MEMBER).tolist(), sets, strict=False):
        if search(np.unique(members[~np.isnan(members)]), origin) == false[origin]:
            ways[origin][EQUAL] = false[origin]
        else:  # the search's first node takes the place of the test
            features.pop()
            thresholds[origin], ways[origin] = thresholds.pop(), ways.pop()
    tables = _with_leaves(leaves, np.array(features), np.array(thresholds), np.array(ways))
    roots = np.array(node["tree_roots"]) + leaves
    return Forest(leaves, roots, *tables, np.arange(leaves), np.array(node["leaf_targetids"]), weights)
