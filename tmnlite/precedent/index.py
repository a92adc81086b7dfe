"""Finding the precedents nearest to an agent, among millions that keep arriving.

Entries are numbered in order of arrival, and lie in runs whose lengths are powers of two. Two runs
of one length merge, as the bits of a counter carry. Each run is sorted as the leaves of a k-d tree,
so that neighbours in the list are neighbours in space. An entry is sorted O(log n) times in its
life, and the old entries lie together, where a search for recent ones never looks.

Every 16 entries have a bounding box, every 16 boxes a larger one, and so on to the top. A search
opens a box only if something in it could beat its best so far. It makes two passes. With d the
distance between keys, lengthened for an entry of another class, they keep the least

    1.  (d² + NEAR² scale²) √(age + patience)      recent entries that are near enough
    2.  d²                                          the nearest of the rest

Entries come in pieces of track, and a piece offers only its best, lest one track fill the list.
SciPy's search knows neither ages nor pieces, so it only does the sorting.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tmnlite.arrays import Array, shaped
from tmnlite.fast.jit import empty, kernel, scalar
from tmnlite.fast.lanes import lanes, sqrt, where

WIDE = 16  # entries, or boxes, in a block
SHORTEST_RUN = 256  # but for the last, which has the entries left over
# A run is merged only if it is this short, or at most so many times the entries being added. So no
# live frame waits for a long sort.
ALWAYS_MERGED, MERGED_PER_ENTRY = 16_384, 64
NEAR = 0.14  # of the scale: among entries nearer than this, age decides
FAR = 3 - 1e-6  # of the scale: an entry further off is no precedent. Not round, lest a lattice tie.
TIE = 1e-6  # of scale², times √(later entries): of two that are equally near, the later wins
NEVER = 1e300  # the cost of what may not be read

NUMBER, CLOCK, PIECE, CLASS, KEY = range(5)  # the columns of an entry; its key takes the rest
FIRST, STOP, FIRST_2, STOP_2, NOW, NOW_2, PATIENCE, SCALE, OWN_CLASS, PENALTY, WHERE = range(11)
COST = CLOCK  # the rows of `best` are its entries' NUMBER, COST and PIECE


class Run(NamedTuple):
    """The boxes' corners, each (blocks, columns, WIDE). Level 0 is the entries, only in `least`."""

    least: Array
    most: Array
    levels: Array  # level l takes blocks levels[l] to levels[l + 1] - 1
    first: int  # the numbers of its entries
    stop: int

    @staticmethod
    def of(entries: Array, stretch: Array) -> "Run":
        """From (n, columns), in order of number."""
        keys = (entries[:, CLASS:] - entries[0, CLASS:]) * stretch
        keys += np.arange(len(keys))[:, None] * (1e-14 * np.abs(keys).max())  # ties unbalance it
        blocks = [-(-len(entries) // WIDE)]
        while blocks[-1] > 1:
            blocks.append(-(-blocks[-1] // WIDE))
        levels = np.cumsum([0, *blocks])
        least, most = np.empty((2, levels[-1], entries.shape[1], WIDE))

        low = high = entries.take(cKDTree(keys, WIDE, compact_nodes=False).indices, axis=0)
        for level, size in enumerate(blocks):
            # The last block is filled up with copies, under numbers that nobody may read.
            count, here = len(low), slice(levels[level], levels[level + 1])
            places = np.minimum(np.arange(size * WIDE), count - 1).reshape(size, WIDE).T
            low, high = (x.take(places, axis=0) for x in (low, high))  # (WIDE, blocks, columns)
            least[here] = low.transpose(1, 2, 0)
            least[here.stop - 1, NUMBER, (count - 1) % WIDE + 1 :] = NEVER
            if level:
                most[here] = high.transpose(1, 2, 0)
            low, high = low.min(axis=0), high.max(axis=0)
        return Run(least, most, levels, int(entries[0, NUMBER]), int(entries[-1, NUMBER]) + 1)

    def entries(self) -> Array:
        entries = self.least[: self.levels[1]].mT.reshape(-1, self.least.shape[1])
        return entries.take(entries[:, NUMBER].argsort()[: self.stop - self.first], axis=0)


class Index:
    def __init__(self, width: int) -> None:
        self.width, self.count = width, 0  # the numbers in a key; the next entry's number
        self.runs: list[Run] = []

    def extend(
        self, key: Array, clock: Array, piece: Array, classes: Array, stretch: Array
    ) -> None:
        """Add entries. `stretch`, for the class and then the key, only guides the sorting."""
        first, self.count = self.count, self.count + len(key)
        parts = [np.column_stack([np.arange(first, self.count), clock, piece, classes, key])]
        longest = max(ALWAYS_MERGED, MERGED_PER_ENTRY * len(key))
        while self.runs:
            length = first - self.runs[-1].first
            if length > min(max(self.count - first, SHORTEST_RUN - 1), longest):
                break
            parts.insert(0, self.runs.pop().entries())
            first -= length
        entries = np.concatenate(parts)
        while n := len(entries):
            length = n if n < SHORTEST_RUN else 1 << n.bit_length() - 1
            self.runs.append(Run.of(entries[:length], stretch))
            entries = entries[length:]

    def forget(self, first: int) -> None:
        """No entry before this number will be read again."""
        self.runs = [run for run in self.runs if run.stop > first]
        self.count = max(self.count, first)

    def search(
        self,
        key: Array,  # (n, width)
        stretch: Array,  # (n, width) d = |stretch (key - the entry's key)|
        scale: Array,  # (n,) the length that counts as far
        classes: Array,  # (n,) 0 where unknown, as for the entries
        other_class: float,  # d² gains (this scale)² where both classes are known, and differ
        readable: Array,  # (n, 4) two ranges of entries' numbers, each a first and a stop
        clock: Array,  # (n, 2) the age of an entry in each range is this less its own clock
        patience: float,
        count: int,
    ) -> Array:
        """The numbers of the best `count` entries, (n, count), with -1 where there are too few."""
        penalty = (classes > 0) * (other_class * scale) ** 2
        queries = [readable, clock, 0 * scale + patience, scale, classes, penalty, key, stretch]
        shape = None, WHERE + 2 * self.width
        asked = shaped("a query", np.column_stack(queries), shape, np.float64)
        best = np.full((len(key), 3, count), -1.0)
        best[:, COST] = NEVER
        # Each pass starts where its best are likeliest: in the newest run, or in the longest.
        for first, stop, runs in [(0, count // 2, self.runs[::-1]), (count // 2, count, self.runs)]:
            for run in runs if first < stop else []:
                _search(run, asked, best, first, stop)
        return best[:, NUMBER].astype(np.int64)


@scalar
def _costs(query: Array, least: Array, most: Array, block: int, recent: bool, costs: Array) -> None:
    """The least cost that an entry could have in each box of a block. An entry is a box too."""
    width, scale = least.shape[1] - KEY, query[SCALE] * query[SCALE]
    for n in lanes(WIDE):
        oldest, newest = least[block, NUMBER, n], most[block, NUMBER, n]
        square = 0 * newest
        for k in range(width):
            below = least[block, KEY + k, n] - query[WHERE + k]
            above = query[WHERE + k] - most[block, KEY + k, n]
            gap = where(below > 0, below, where(above > 0, above, 0.0)) * query[WHERE + width + k]
            square += gap * gap
        # Each is positive if the box reaches into that range.
        first = where(oldest < query[STOP], newest + 1 - query[FIRST], 0.0)
        second = where(oldest < query[STOP_2], newest + 1 - query[FIRST_2], 0.0)
        # The entries between the two ranges count as if they had never come.
        later = query[STOP_2] - newest - where(second > 0, 0 * newest, query[FIRST_2] - query[STOP])
        cost = square + TIE * scale * sqrt(where(later > 0, later, 0.0))
        # Whether all in the box are known to be of other classes
        low, high, own = least[block, CLASS, n], most[block, CLASS, n], query[OWN_CLASS]
        other = where(low > own, 1.0, where(high < own, 1.0, 0 * low))
        cost += where(low > 0, other * query[PENALTY], 0.0)
        if recent:
            age = where(first > 0, query[NOW] + 0 * first, query[NOW_2]) - most[block, CLOCK, n]
            cost = (cost + NEAR * NEAR * scale) * sqrt(where(age > 0, age, 0.0) + query[PATIENCE])
        cost = where(first > 0, cost, where(second > 0, cost, NEVER))
        costs[n] = where(square < FAR * FAR * scale, cost, NEVER)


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


@kernel
def _search(run: Run, queries: Array, everyones: Array, first: int, stop: int) -> None:
    """Improve places `first` to `stop` - 1 of each query's best, from one run."""
    (least, most, levels, _, _), recent = run, stop < everyones.shape[2]
    costs, stack = empty(WIDE, least), empty((3, WIDE * WIDE), least)
    for q in range(len(queries)):
        best = everyones[q]
        # The blocks to open, the cheapest on top: the level, the place in it, and the cost.
        stack[0, 0], stack[1, 0], stack[2, 0], depth = len(levels) - 2, 0, 0, 1
        while depth:
            depth -= 1
            if stack[2, depth] >= best[COST, stop - 1]:
                continue
            level, place, bottom = int(stack[0, depth]), int(stack[1, depth]), depth
            block = levels[level] + place
            _costs(queries[q], least, most if level else least, block, recent, costs)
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
                stack[0, depth - 1] = level - 1
                stack[1, at], stack[2, at] = WIDE * place + n, costs[n]
