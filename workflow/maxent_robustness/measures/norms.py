"""Measures that depend only on the policy's parameters."""

import math
from typing import Any

import numpy as np

from maxent_robustness.controllers.policy import Policy
from maxent_robustness.controllers.snapshots import list_snapshots
from maxent_robustness.errors import NotApplicable
from maxent_robustness.measures.decorator import measure
from maxent_robustness.measures.subject import Subject
from maxent_robustness.storage.table import Variable

_VECTOR_ORDERS = ("1", "2", "inf")
_MATRIX_ORDERS = ("1", "2", "fro", "inf")


def compute_parameter_norm(policy: Policy, order: str) -> float:
    """Return the norm of all weights and biases as one vector. `order` is "1", "2" or "inf"."""
    return float(np.linalg.norm(policy.parameters.astype(float), float(order)))


def compute_norm_product(policy: Policy, order: str) -> float:
    """Return the product of the norms of the weight matrices (out, in).

    `order` is "1", "2", "fro" or "inf".
    """
    numpy_order: Any = "fro" if order == "fro" else float(order)
    return math.prod(
        float(np.linalg.norm(weights.astype(float), numpy_order)) for weights, _ in policy.layers
    )


def compute_log_std_norm(policy: Policy, order: str) -> float:
    """Return the norm of the vector `log_std` that corresponds to the matrix norm `order`.

    Raise `NotApplicable` if the policy has no such vector.
    """
    if policy.log_std is None:
        raise NotApplicable(
            "the policy has no log_std vector that is independent of the observation",
            code="no-log-std",
        )
    return float(
        np.linalg.norm(policy.log_std.astype(float), 2 if order == "fro" else float(order))
    )


def require_snapshots(policy: Policy) -> list[Policy]:
    """Return the policy's training snapshots. Raise `NotApplicable` if it has none."""
    if not (stored := list_snapshots(policy)):
        raise NotApplicable(
            "the policy was saved without its training history", code="no-training-history"
        )
    return stored


@measure("parameter norm")
def parameter_norm(subject: Subject) -> dict[str, Variable]:
    norms = [compute_parameter_norm(subject.policy, order) for order in _VECTOR_ORDERS]
    return {
        "parameter_norm": Variable(norms, "parameter norm", ("p",)),
        "p": Variable(_VECTOR_ORDERS, "order of the vector norm", ("p",)),
    }


@measure("product of the layers' norms")
def norm_product(subject: Subject) -> dict[str, Variable]:
    products = [compute_norm_product(subject.policy, order) for order in _MATRIX_ORDERS]
    return {
        "norm_product": Variable(products, "product of the layers' norms", ("norm",)),
        "norm": Variable(_MATRIX_ORDERS, "matrix norm", ("norm",)),
    }


@measure("product of the layers' norms and the norm of log_std")
def norm_product_with_log_std(subject: Subject) -> dict[str, Variable]:
    """Return `norm_product` with one more factor. These values match the published ones."""
    policy = subject.policy
    products = [
        compute_norm_product(policy, order) * compute_log_std_norm(policy, order)
        for order in _MATRIX_ORDERS
    ]
    long_name = "product of the layers' norms and the norm of log_std"
    return {
        "norm_product_with_log_std": Variable(products, long_name, ("norm",)),
        "norm": Variable(_MATRIX_ORDERS, "matrix norm", ("norm",)),
    }


@measure("path norm")
def path_norm(subject: Subject) -> float:
    """Return the 2-norm, over all input-output paths, of the product of the path's weights."""
    squared_path_sums = np.ones(subject.policy.sizes[0])
    for weights, _ in subject.policy.layers:
        squared_path_sums = weights.astype(float) ** 2 @ squared_path_sums
    return float(np.sqrt(squared_path_sums.sum()))


@measure("distance from the initial weights")
def distance_from_initial(subject: Subject) -> float:
    """Return the Euclidean distance between the policy's parameters and their initial values."""
    initial = require_snapshots(subject.policy)[0]
    return float(np.linalg.norm(subject.policy.parameters.astype(float) - initial.parameters))
