"""The index returns what brute force does."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tmnlite.precedent.index import FAR, NEAR, TIE, Index

PATIENCE, OTHER_CLASS = 12, 0.4


def brute_force(entries, key, stretch, scale, own, readable, now, count):
    keys, clock, piece, classes = entries
    numbers = np.concatenate([np.arange(*readable[:2]), np.arange(*readable[2:])])
    square = (((keys[numbers] - key) * stretch) ** 2).sum(axis=1)
    near = square < (FAR * scale) ** 2
    square += TIE * scale**2 * np.sqrt(len(numbers) - np.arange(len(numbers)))
    square += (OTHER_CLASS * scale) ** 2 * ((own * classes > 0) & (classes != own))[numbers]
    age = np.where(numbers < readable[1], now[0], now[1]) - clock[numbers]
    recent = (square + (NEAR * scale) ** 2) * np.sqrt(np.maximum(age, 0) + PATIENCE)
    found = []
    for cost, stop in [(recent, count // 2), (square, count)]:
        for number in numbers[near][np.argsort(cost[near])]:
            if len(found) < stop and piece[number] not in [piece[n] for n in found if n >= 0]:
                found.append(number)
        found += [-1] * (stop - len(found))
    return found


@given(
    st.integers(1, 6000),
    st.sampled_from([4, 6]),
    st.integers(1, 17),
    st.booleans(),
    st.integers(0, 2**31),
)
def test_it_finds_what_brute_force_does(size, width, count, on_pixels, seed):
    rng = np.random.default_rng(seed)
    keys = rng.normal(size=(size, width)).cumsum(axis=0) % 9
    keys = keys.round() if on_pixels else keys  # so that many are equal, or equally far
    entries = keys, np.arange(size) / 3, np.arange(size) // rng.integers(1, 30)
    entries += (rng.integers(rng.integers(2), 4, size),)  # classes; 0 is unknown
    index, cuts = Index(width), np.unique([0, *rng.integers(size, size=5), size])
    for first, stop in zip(cuts, cuts[1:], strict=False):
        index.extend(*(part[first:stop] for part in entries), rng.uniform(0.5, 2, 1 + width))
        key = keys[rng.integers(size, size=6)] + rng.integers(2, size=(6, width))
        stretch, scale = rng.choice([0.5, 1, 2], (6, width)), rng.uniform(0.3, 4, 6)
        readable = np.sort(rng.integers(stop + 1, size=(6, 4)))
        readable[0] = 0, 0, 0, stop
        now = readable[:, [1, 3]] / 3
        queries = key, stretch, scale, rng.integers(4, size=6), readable, now
        expected = [brute_force(entries, *one, count) for one in zip(*queries, strict=True)]
        found = index.search(*queries[:4], OTHER_CLASS, *queries[4:], PATIENCE, count)
        assert found.tolist() == expected


def test_small_additions_never_sort_long_runs_and_old_runs_are_dropped(monkeypatch):
    monkeypatch.setattr("tmnlite.precedent.index.ALWAYS_MERGED", 256)
    index, rng = Index(4), np.random.default_rng(0)
    for _ in range(600):
        index.extend(rng.normal(size=(4, 4)), *np.zeros((3, 4)), np.ones(5))
    assert [run.stop - run.first for run in index.runs] == [512] * 4 + [256, 96]
    index.forget(1100)
    assert index.runs[0].first == 1024


def test_an_empty_index_finds_nothing():
    query = *np.ones((2, 1, 4)), *np.ones((2, 1)), OTHER_CLASS, [[0, 0, 0, 0]], [[0, 0]]
    found = Index(4).search(*query, PATIENCE, 3)
    assert found.tolist() == [[-1, -1, -1]]
