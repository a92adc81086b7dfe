"""Finding the precedents nearest to an agent, among millions that keep arriving.

Entries are numbered in order of arrival, and lie in runs whose lengths are the powers of two in
their count: 1,100 make runs of 1,024, 64, 8 and 4. Each run is sorted as the leaves of a k-d tree,
so that neighbours in the list are neighbours in space. An entry is sorted O(log n) times in its
life, and the old entries lie together, where a search for recent ones never looks.

Every 16 entries have a bounding box, every 16 boxes a larger one, and so on to the top. A search
opens a box only if something in it could beat its best so far. It makes two passes. With d the
distance between keys, they keep the least

    1.  (d² + NEAR² reach²) √(age + patience)      recent entries that are near enough
    2.  d²                                          the nearest of the rest

Entries come in pieces of track, and a piece offers only its best, lest one track fill the list.
SciPy's search knows neither ages nor pieces, so it only does the sorting.
"""

from itertools import pairwise

import numpy as np
from scipy.spatial import cKDTree

from tmnlite.arrays import Array, shaped
from tmnlite.fast.elementary import sqrt
from tmnlite.fast.jit import in_place, scalar
from tmnlite.fast.lanes import lanes, where

WIDE = 16  # entries, or boxes, in a block
SHORTEST_RUN = 64  # the entries left over stay as they came
NEAR = 0.14  # of the reach: among entries nearer than this, age decides
FAR = 3.0  # of the reach: an entry further off is no precedent
TIE = 1e-6  # of reach², times √(later entries): of two that are equally near, the later wins
NEVER = 1e300  # the cost of what may not be read

NUMBER, CLOCK, PIECE, KEY = range(4)  # the columns of an entry; its key takes the rest
FIRST, STOP, FIRST_2, STOP_2, NOW, NOW_2, PATIENCE, REACH, WHERE = range(9)  # and of a query
COST = CLOCK  # the rows of `best` are its entries' NUMBER, COST and PIECE


class Index:
    def __init__(self, width: int) -> None:
        self.width, self.count = width, 0  # the numbers in a key; the entries
        # The boxes' least and greatest corners, each (blocks, columns, WIDE). Level l takes blocks
        # levels[l] to levels[l + 1] - 1. Level 0 is the entries, of which only `least` is kept.
        self.least = self.most = np.empty((0, KEY + width, WIDE))
        self.levels = np.zeros(2, np.int64)

    def __len__(self) -> int:
        return self.count

    def extend(self, key: Array, clock: Array, piece: Array, stretch: Array) -> None:
        """Add entries. `stretch` is as in a search, but only guides the sorting."""
        before, count = self.count, self.count + len(key)
        changed = before if count <= self.levels[1] * WIDE else self._make_room(count)
        self.least[_at(before, count)] = np.column_stack(
            [np.arange(before, count), clock, piece, key]
        )
        self.count, first = count, 0
        for bit in reversed(range(count.bit_length())):
            if (length := count & 1 << bit) >= SHORTEST_RUN and first + length > before:
                _sort(self.least[first // WIDE : (first + length) // WIDE], stretch)
                changed = min(changed, first)
            first += length

        for level, (start, stop) in enumerate(pairwise(self.levels.tolist())):
            least, most = self.least[start:], (self.most if level else self.least)[start:]
            changed, (last, lane) = changed // WIDE, divmod(count - 1, WIDE)
            # The last block is filled up with copies, under numbers that nobody may read.
            for corner in (least, most):
                corner[last, :, lane + 1 :] = corner[last, :, lane, None]
            if stop < self.levels[-1]:
                above = _at(WIDE * stop + changed, WIDE * stop + last + 1)
                self.least[above] = least[changed : last + 1].min(axis=2)
                self.most[above] = most[changed : last + 1].max(axis=2)
            least[last, NUMBER, lane + 1 :], count = NEVER, last + 1

    def _make_room(self, count: int) -> int:
        """Return the first entry whose box must be made again."""
        entries, blocks = self.least[: self.levels[1]], [3 * count // (2 * WIDE) + 1]
        while blocks[-1] > 1:
            blocks.append(-(-blocks[-1] // WIDE))
        self.levels = np.cumsum([0, *blocks])
        self.least, self.most = np.empty((2, self.levels[-1], *entries.shape[1:]))
        self.least[: len(entries)] = entries
        return 0

    def search(
        self,
        key: Array,  # (n, width)
        stretch: Array,  # (n, width) d = |stretch (key - the entry's key)|
        reach: Array,  # (n,) the length that counts as far
        readable: Array,  # (n, 4) two ranges of entries' numbers, each a first and a stop
        clock: Array,  # (n, 2) the age of an entry in each range is this less its own clock
        patience: float,
        count: int,
    ) -> Array:
        """The numbers of the best `count` entries, (n, count), with -1 where there are too few."""
        queries = np.column_stack(
            [readable, clock, np.full(len(key), patience), reach, key, stretch]
        )
        queries = shaped("a query", queries, (None, WHERE + 2 * self.width), np.float64)
        found = np.full((len(key), count), -1)
        if self.count and count:
            work = np.empty((3, count)), np.empty(WIDE), np.empty((3, WIDE * len(self.levels)))
            _search(self.least, self.most, self.levels, queries, *work, found)
        return found


def _at(first: int, stop: int) -> tuple[Array, slice, Array]:
    """Picks these boxes out of the blocks, as (boxes, columns)."""
    block, lane = np.divmod(np.arange(first, stop), WIDE)
    return block, slice(None), lane


def _sort(blocks: Array, stretch: Array) -> None:
    """Put a run in the order of a balanced k-d tree's leaves."""
    entries = blocks.mT.reshape(-1, blocks.shape[1])
    keys = (entries[:, KEY:] - entries[0, KEY:]) * stretch
    keys += np.arange(len(keys))[:, None] * (1e-14 * np.abs(keys).max())  # ties would unbalance it
    order = cKDTree(keys, WIDE, compact_nodes=False).indices
    blocks[:] = entries.take(order, axis=0).reshape(len(blocks), WIDE, -1).mT


@scalar
def _costs(query: Array, least: Array, most: Array, block: int, recent: bool, costs: Array) -> None:
    """The least cost that an entry could have in each box of a block. An entry is a box too."""
    width, reach = least.shape[1] - KEY, query[REACH] * query[REACH]
    for n in lanes(WIDE):
        oldest, newest = least[block, NUMBER, n], most[block, NUMBER, n]
        square = 0 * newest
        for k in range(width):
            below = least[block, KEY + k, n] - query[WHERE + k]
            above = query[WHERE + k] - most[block, KEY + k, n]
            gap = where(below > 0, below, where(above > 0, above, 0.0)) * query[WHERE + width + k]
            square += gap * gap
        # Whether the box reaches into each range: then this is 1, and otherwise 0.
        first = where(oldest < query[STOP], where(newest > query[FIRST] - 1, 1.0, 0 * newest), 0.0)
        second = where(
            oldest < query[STOP_2], where(newest > query[FIRST_2] - 1, 1.0, 0 * newest), 0.0
        )
        # The entries between the two ranges count as if they had never come.
        later = query[STOP_2] - newest - (1 - second) * (query[FIRST_2] - query[STOP])
        cost = square + TIE * reach * sqrt(where(later > 0, later, 0.0))
        if recent:
            age = where(first > 0, query[NOW] + 0 * first, query[NOW_2]) - most[block, CLOCK, n]
            cost = (cost + NEAR * NEAR * reach) * sqrt(where(age > 0, age, 0.0) + query[PATIENCE])
        costs[n] = where(square < FAR * FAR * reach, where(first + second > 0, cost, NEVER), NEVER)


@scalar
def _offer(best: Array, first: int, stop: int, number: float, piece: float, cost: float) -> None:
    """Put an entry among best[first:stop], which rise in cost, unless its piece has a better."""
    place = stop - 1
    for n in range(stop):
        if best[PIECE, n] == piece:
            if n < first or best[COST, n] <= cost:
                return
            place = n
            break
    while place > first and best[COST, place - 1] > cost:
        for row in range(3):
            best[row, place] = best[row, place - 1]
        place -= 1
    best[NUMBER, place], best[COST, place], best[PIECE, place] = number, cost, piece


@in_place
def _search(
    least: Array, most: Array, levels: Array, queries: Array,
    best: Array, costs: Array, stack: Array, found: Array,
) -> None:  # fmt: skip
    count = best.shape[1]
    for q in range(len(queries)):
        for n in range(count):
            best[NUMBER, n], best[COST, n], best[PIECE, n] = -1, NEVER, -1
        for turn in range(0 if count > 1 else 1, 2):
            first, stop = turn * (count // 2), count if turn else count // 2
            # The blocks to open, the cheapest on top: the level, the place in it, and the cost.
            stack[0, 0], stack[1, 0], stack[2, 0], depth = len(levels) - 2, 0, 0, 1
            while depth:
                depth -= 1
                if stack[2, depth] >= best[COST, stop - 1]:
                    continue
                level, place, bottom = int(stack[0, depth]), int(stack[1, depth]), depth
                block = levels[level] + place
                _costs(queries[q], least, most if level else least, block, turn == 0, costs)
                for n in range(WIDE):
                    if not costs[n] < best[COST, stop - 1]:
                        continue
                    if level == 0:
                        number, piece = least[block, NUMBER, n], least[block, PIECE, n]
                        _offer(best, first, stop, number, piece, costs[n])
                        continue
                    at, depth = depth, depth + 1
                    while at > bottom and stack[2, at - 1] < costs[n]:
                        stack[1, at], stack[2, at], at = stack[1, at - 1], stack[2, at - 1], at - 1
                    stack[0, depth - 1], stack[1, at], stack[2, at] = (
                        level - 1,
                        WIDE * place + n,
                        costs[n],
                    )
        for n in range(count):
            found[q, n] = best[NUMBER, n]
