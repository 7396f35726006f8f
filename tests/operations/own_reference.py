"""As reference.py, for the operations that upstream lacks."""

import numpy as np
from buffers import offsets_of

from operations.reference import statistics_of
from operations.tracked import Tracked, where

# Views


def reshape(node, x):
    return {"y": x.reshape(node.shape or node.y.dim)}


def permute(node, x):
    return {"y": x.moved(lambda array: array.transpose(node.axes))}


def slice(node, x):
    index = [np.s_[:]] * len(x.shape)
    for axis, start, stop, step in zip(node.axes, node.start, node.stop, node.step, strict=True):
        index[axis] = np.s_[start:stop:step] if step else start
    return {"y": x.moved(lambda array: np.atleast_1d(array[tuple(index)]))}


def broadcast(node, x):
    return {"y": x.moved(lambda array: np.broadcast_to(array, node.shape))}


def as_strided(node, x):
    def take(array):
        memory = dict(zip(offsets_of(node.x.dim, node.x.stride).flat, array.flat, strict=True))
        return np.vectorize(memory.__getitem__)(offsets_of(node.shape, node.stride) + node.offset)

    return {"y": x.moved(take)}


def concatenate(node, inputs):
    values, sizes = zip(*((each.value, each.size) for each in inputs), strict=True)
    return {"y": Tracked(np.concatenate(values, node.axis), np.concatenate(sizes, node.axis))}


# Our other operations


def softmax(node, x):
    axis = -1 if node.axis is None else node.axis
    shifted = x - x.value.max(axis, keepdims=True)
    terms = shifted.apply(np.exp, np.exp)
    return {"y": terms / terms.sum([axis])}


def gather(node, x, index):
    entries = np.clip(index.value, 0, x.shape[node.axis] - 1).astype(int)
    return {"y": x.moved(lambda array: array.take(entries, node.axis))}


def rotary(node, x, cos, sin):
    turned = node.rotary_dim or min(2 * cos.shape[-1], x.shape[-1])
    features, half = np.arange(x.shape[-1]), turned // 2
    own = features % turned  # those that stay take any pair
    is_first, pair = (own % 2 == 0, own // 2) if node.interleaved else (own < half, own % half)
    partner = own + np.where(is_first, 1, -1) * (1 if node.interleaved else half)
    entry = pair if cos.shape[-1] == half else own

    def at(tensor, columns):
        return tensor.moved(lambda array: array[..., columns])

    term = at(x, partner) * at(sin, entry)
    return {"y": where(features < turned, x * at(cos, entry) + where(is_first, -term, term), x)}


def groupnorm(node, x, epsilon, scale=None, bias=None):
    rows = x.reshape((x.shape[0], node.groups, -1))
    mean, inv_variance = statistics_of(rows, [2], None, None, epsilon)
    y, channels = ((rows - mean) * inv_variance).reshape(x.shape), (-1, *[1] * (len(x.shape) - 2))
    y = y * scale.reshape(channels) if scale else y
    y = y + bias.reshape(channels) if bias else y
    groups = rows.shape[:2]
    return {"y": y, "mean": mean.reshape(groups), "inv_variance": inv_variance.reshape(groups)}


def adaptive_pool(node, x):
    is_max = node.mode.name == "MAXPOOL"

    def pool(array):
        for axis, count in enumerate(node.size, 2):
            size, combine = array.shape[axis], np.max if is_max else np.mean
            spans = [range(i * size // count, -(-(i + 1) * size // count)) for i in range(count)]
            array = np.stack([combine(array.take(span, axis), axis) for span in spans], axis)
        return array

    return {"y": x.moved(pool) if is_max else x.summed(pool)}
