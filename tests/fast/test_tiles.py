"""Whatever tiles cover a mask, together they give plain attention."""

import math
from unittest import mock

import numpy as np
import pytest

from minidecode.fast import scores, tiles
from minidecode.models import layers
from minidecode.step import softmax

SAMPLES = np.tile(np.eye(64, dtype=bool), 20)
UNEVEN = SAMPLES & (np.arange(1280) < np.arange(64)[:, None] * 20 + 64)
MASKS = {
    "one row": (np.arange(50)[None] < 30, tiles.OneRow),
    "beams": (np.hstack([np.ones((4, 30), bool), np.eye(4, dtype=bool)]), tiles.Tile),
    "samples": (SAMPLES, tiles.LoneRows),
    "samples of different lengths": (UNEVEN, tiles.LoneRows),
    "a prompt": (np.tri(600, dtype=bool), tiles.LargeTile),
    "a window": (np.tri(600, dtype=bool) & ~np.tri(600, k=-200, dtype=bool), tiles.LargeTile),
}


def tiled_and_plain(visible, group):
    rng = np.random.default_rng(0)
    q = rng.standard_normal((2 * group, len(visible), 12), np.float32) * 4
    memory = rng.standard_normal((2, 2, visible.shape[1], 12), np.float32)
    tiled = np.concatenate([tile.attend(q, memory) for tile in tiles.tiles(visible, group)], axis=1)
    return tiled, layers.grouped_query_attention(q, *memory, layers.as_mask(visible))


@pytest.mark.parametrize("name", MASKS)
@pytest.mark.parametrize("group", [1, 3])
@pytest.mark.parametrize("most_scores", [1, 2**20])
def test_each_kind_of_tile_is_plain_attention(name, group, most_scores, monkeypatch):
    monkeypatch.setattr(tiles, "MAX_SCORES", most_scores)
    visible, kind = MASKS[name]
    assert kind in map(type, tiles.tiles(visible, group))
    tiled, plain = tiled_and_plain(visible, group)
    assert tiled.dtype == np.float32
    np.testing.assert_allclose(tiled, plain, atol=2e-5)


def test_many_samples_score_none_of_each_others_slots():
    assert sum(tile.mask.size for tile in tiles.tiles(SAMPLES, 1)) == SAMPLES.sum()


def test_the_textbook_formula_runs_on_the_stand_ins():
    with mock.patch.object(scores.LastColumns, "whole") as real_mask:
        tiled_and_plain(np.tri(600, dtype=bool), 3)
    real_mask.assert_not_called()


def exp_twice(x):
    largest = x.max(axis=-1, keepdims=True)
    return np.exp(x - largest) / np.exp(x - largest).sum(axis=-1, keepdims=True)


def plus_one(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / (1 + weights.sum(axis=-1, keepdims=True))


def no_scores(q, k):
    return np.zeros((*q.shape[:-1], k.shape[-2]))


EDITS = [
    lambda q, k, v, mask: exp_twice(q @ k.mT / 3 + mask) @ v,
    lambda q, k, v, mask: plus_one(q @ k.mT / 3 + mask) @ v,
    lambda q, k, v, mask: softmax(np.tanh(q @ k.mT) + mask) @ v,
    lambda q, k, v, mask: softmax(mask + q / math.sqrt(12) @ k.mT) @ v,
    lambda q, k, v, mask: softmax((q @ k.mT + mask) / 2) @ v,
    lambda q, k, v, mask: softmax(np.where(mask == 0, q @ k.mT, -np.inf)) @ v,
    lambda q, k, v, mask: softmax(q @ k.mT / 3 + mask) ** 2 @ v,
    lambda q, k, v, mask: softmax(np.where(mask == 0, no_scores(q, k), -1e9)) @ v,
    lambda q, k, v, mask: softmax(np.where(mask != 0, -1e9, no_scores(q, k))) @ v,
]


@pytest.mark.parametrize("edited", EDITS)
def test_a_reader_can_edit_the_formula(edited, monkeypatch):
    monkeypatch.setattr(tiles, "attention", edited)
    monkeypatch.setattr(layers, "attention", edited)
    np.testing.assert_allclose(*tiled_and_plain(np.tri(600, dtype=bool), 3), atol=5e-5)
