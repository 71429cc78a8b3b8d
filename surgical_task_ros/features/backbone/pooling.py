"""Pooling of a backbone's last hidden state into feature blocks."""

import math
from collections.abc import Sequence

import numpy as np

from surgical_task_ros.core.samples import Array
from surgical_task_ros.features.config import BACKBONE, PATCHES

_MAX_PATCH_CHANNELS = 512  # Bounds the memory of a recording's patches.
_KMEANS_ITERATIONS = 3


def split_tokens(hidden_state: Array, input_size: Sequence[int]) -> tuple[Array, Array]:
    """Return the (channels,) global embedding and the (rows, columns, channels) patch tokens.

    `hidden_state` is (channels,), (tokens, channels) or (channels, rows, columns). If tokens precede
    the patches, the first is the class token. Otherwise the global embedding is the patches' mean.
    """
    if hidden_state.ndim == 1:
        return hidden_state, hidden_state[None, None]
    if hidden_state.ndim == 3:
        patches = hidden_state.transpose(1, 2, 0)
    elif hidden_state.ndim == 2:
        width, height = input_size
        row_count = max(1, math.isqrt(len(hidden_state) * height // width))
        patch_count = row_count * min(
            round(row_count * width / height), len(hidden_state) // row_count
        )
        patches = hidden_state[-patch_count:].reshape(row_count, -1, hidden_state.shape[1])
        if patch_count < len(hidden_state):
            return hidden_state[0], patches
    else:
        raise ValueError(f"its output has the shape {hidden_state.shape} for each image")
    return patches.mean((0, 1)), patches


def pool_tokens(
    hidden_state: Array, input_size: Sequence[int], patch_count: int
) -> dict[str, Array]:
    """Return the backbone block and, unless `patch_count` is 0, that many representative patches."""
    global_embedding, patches = split_tokens(hidden_state, input_size)
    blocks = {BACKBONE: _append_center(global_embedding, patches)}
    if patch_count:
        tokens = _fold_channels(patches.reshape(-1, patches.shape[2]))
        blocks[PATCHES] = cluster_patches(tokens, patch_count).astype(np.float16)
    return blocks


def pool_legacy_features(hidden_state: Array) -> dict[str, Array]:
    """Pool as formats 1 and 2 do, which take any first token for the class token."""
    global_embedding, patches = split_tokens(hidden_state, (1, 1))
    first = hidden_state[0] if hidden_state.ndim == 2 else global_embedding
    return {BACKBONE: _append_center(first, patches)}


def get_global_embeddings(features: Array) -> Array:
    """Return the global part of (ticks, size) values of the backbone block."""
    return features[:, : features.shape[1] // 2]


def cluster_patches(tokens: Array, cluster_count: int) -> Array:
    """Return at most `cluster_count` k-means centroids of (tokens, channels).

    Farthest-point initialization gives a small tool a centroid of its own, which spatial pooling
    would average with the tissue around it.
    """
    if len(tokens) <= cluster_count:
        return tokens
    products = tokens @ tokens.T
    squared_distances = products.diagonal()[:, None] + products.diagonal() - 2 * products
    seeds = [squared_distances.mean(1).argmin()]
    to_nearest_seed = squared_distances[seeds[0]]
    while len(seeds) < cluster_count:
        seeds.append(to_nearest_seed.argmax())
        to_nearest_seed = np.minimum(to_nearest_seed, squared_distances[seeds[-1]])
    centroids = tokens[seeds]
    for _ in range(_KMEANS_ITERATIONS):
        nearest = (tokens @ centroids.T - (centroids * centroids).sum(1) / 2).argmax(1)
        membership = np.eye(cluster_count, dtype=np.float32)[nearest].T
        sizes = membership.sum(1, keepdims=True)
        centroids = np.where(sizes > 0, membership @ tokens / np.maximum(sizes, 1), centroids)
    return centroids


def _append_center(global_embedding: Array, patches: Array) -> Array:
    """Return `global_embedding`, followed by the mean of the central patches, where the tools work."""
    rows, columns = (slice(round(n / 5), n - round(n / 5)) for n in patches.shape[:2])
    center_embedding = patches[rows, columns].mean((0, 1))
    return np.concatenate([global_embedding, center_embedding]).astype(np.float16)


def _fold_channels(tokens: Array) -> Array:
    """Sum groups of adjacent channels, as feature hashing does, to at most `_MAX_PATCH_CHANNELS`."""
    if (group_size := math.ceil(tokens.shape[1] / _MAX_PATCH_CHANNELS)) == 1:
        return tokens
    return np.add.reduceat(tokens, np.arange(0, tokens.shape[1], group_size), axis=1)
