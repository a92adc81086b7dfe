"""Places seen from above, in x and y or in longitude and latitude, and their heights."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from PIL import Image

from tmnlite.arrays import Array
from tmnlite.errors import InputError
from tmnlite.plots import style

MOST_POINTS = 400  # drawn of one track
MOST_PIXELS = 2048  # along a side of a background; a figure cannot show more
RIM = np.column_stack([np.cos(turn := np.linspace(0, 2 * np.pi, 41)), np.sin(turn)])


class Background(NamedTuple):
    """A picture to draw on."""

    image: Array
    extent: Array  # left, right, bottom, top


def read_background(image: Any, extent: Any, projection: Any) -> Background | None:
    """Check a user's picture, which is a file or an array, and the coordinates of its edges."""
    if image is None:
        if extent is not None:
            raise InputError("an extent says where a background lies; give the background too")
        return None
    if isinstance(image, str | os.PathLike):
        try:
            with Image.open(image) as picture:
                width, height = picture.size
                picture.thumbnail((MOST_PIXELS, MOST_PIXELS))
                image = np.asarray(picture.convert("RGBA"))
        except (OSError, Image.DecompressionBombError) as error:
            cause = getattr(error, "strerror", None) or "give a PNG or JPEG of ordinary size"
            raise InputError(f"cannot read the background {image}: {cause}") from error
    else:
        image = np.asarray(image)
        if (
            image.ndim < 2
            or image.shape[2:] not in [(), (3,), (4,)]
            or image.dtype.kind not in "buif"
        ):
            raise InputError("a background is an image file, or an array of rows of pixels")
        height, width = image.shape[:2]
    if extent is None:
        if projection:
            raise InputError("give the background's extent in degrees: west, east, south, north")
        extent = 0, width, height, 0  # x and y are its pixels, counted from the top left
    return Background(image, _edges(extent, geographic=bool(projection)))


def _edges(extent: Any, geographic: bool) -> Array:
    try:
        edges = np.array(extent, float).reshape(4)
    except (TypeError, ValueError):
        edges = np.zeros(4)
    if not np.isfinite(edges).all() or edges[0] == edges[1] or edges[2] == edges[3]:
        raise InputError(f"an extent is four edges, left, right, bottom and top, not {extent!r}")
    if geographic:
        if abs(edges[:2]).max() > 360 or not -90 <= edges[2] < edges[3] <= 90:
            raise InputError(
                f"give the extent in degrees, west, east, south, north: not {extent!r}"
            )
        edges[1] += 360 * (edges[1] < edges[0])  # across the antimeridian
    return edges


def require_tracks(tracks: Any) -> None:
    if not hasattr(tracks, "scene_names"):
        raise InputError("this figure takes Tracks; make them with tmnlite.read(table or path)")


def chosen(ids: Array, agents: Any) -> Array:
    """Which of `ids` are among `agents`: one id or several, or None for all."""
    if agents is None:
        return np.ones(len(ids), bool)
    several = isinstance(agents, Iterable) and not isinstance(agents, str)
    # Some files write whole ids as 6.0, which users will type as 6.
    wanted = [str(name).removesuffix(".0") for name in (agents if several else [agents])]
    names = np.array([str(name).removesuffix(".0") for name in ids])
    if not wanted or (missing := set(wanted) - set(names)):
        cause = f"there is no agent {min(missing)!r} to draw" if wanted else "no agent is chosen"
        raise InputError(f"{cause}; try {', '.join(map(repr, names[:5].tolist()))}")
    return np.isin(names, wanted)


def thinned(line: Array, most: int = MOST_POINTS) -> Array:
    """At most so many points of a line, evenly spread, with both its ends."""
    return line[np.linspace(0, len(line) - 1, min(len(line), most)).astype(int)]


class Map:
    """A view from above, in which a circle on the ground is round.

    Its methods take points as the models hold them, (n, D), in metres if there is a projection.
    The axes are in the user's own coordinates, so that more can be drawn on them.
    """

    def __init__(
        self,
        axes: Any,
        around: Array,  # (n, D) some of the points that will be drawn
        projection: Any,
        unit: str | None,
        background: Background | None = None,
        close_up: bool = False,  # whether to show only the part of the background that is needed
    ) -> None:
        self.axes, self.projection, self.unit = axes, projection, unit
        if projection:
            latitude, longitude = np.radians(projection.to_degrees(around).T[:2])
            # Longitudes are counted on through 180°, so that no path is torn there.
            self._middle = np.angle(np.exp(1j * longitude).sum(), deg=True)
            if background or axes.has_data():
                self._middle = np.mean(background.extent[:2] if background else axes.get_xlim())
            # A degree of longitude is cos(latitude) times as long as one of latitude.
            aspect = 1 / max(np.cos((latitude.min() + latitude.max()) / 2), 0.02)
            axes.set(xlabel="longitude", ylabel="latitude")
        else:
            aspect, name = 1, style.unit_of(None, unit)
            axes.set(xlabel=f"x ({name})", ylabel=f"y ({name})")
        style.ticks(axes.xaxis, _longitude if projection else None)
        style.ticks(axes.yaxis, _latitude if projection else None)

        whole = background is not None and not close_up
        tied = axes.get_shared_x_axes().get_siblings(axes)[1:] or not axes.get_autoscale_on()
        if background:
            needed = axes.dataLim.frozen()
            axes.imshow(background.image, "gray", extent=background.extent, alpha=0.6, zorder=0)
            if close_up:
                axes.dataLim.set(needed)
        axes.set_aspect(aspect, adjustable="box" if whole or tied else "datalim")

    def place(self, points: Array) -> Array:
        """(n, 2) where points lie on the axes."""
        if not self.projection:
            return points[:, :2]
        latitude, longitude = self.projection.to_degrees(points).T[:2]
        east = (longitude - self._middle + 180) % 360 - 180
        return np.column_stack([self._middle + east, latitude])

    def trace(self, lines: Sequence[Array] | Array) -> list[Array]:
        """`place`, for each of some lines."""
        if not self.projection or not len(lines):
            return [line[:, :2] for line in lines]
        placed = self.place(np.concatenate(lines))
        traced = np.split(placed, np.cumsum([len(line) for line in lines])[:-1])
        for line in traced:  # one that passes the far side of the globe carries on
            line[:, 0] = np.unwrap(line[:, 0], period=360)
        return traced

    def height(self, points: Array) -> Array:
        """(n,) the third coordinate, in the user's own unit."""
        return (self.projection.to_degrees(points) if self.projection else points)[:, 2]

    def label_height(self, axes: Any) -> None:
        name = self.projection.altitude_unit if self.projection else style.unit_of(None, self.unit)
        axes.set_ylabel(f"{'altitude' if self.projection else 'z'} ({name})")
        style.ticks(axes.yaxis)

    def profile(self, lines: Iterable[tuple[Array, Array]]) -> list[Array]:
        """Lines given as (steps, points), as height against step."""
        return [np.column_stack([steps, self.height(points)]) for steps, points in lines]

    def label_profile(self, axes: Any) -> None:
        self.label_height(axes)
        axes.set_xlabel("steps ahead")
        style.ticks(axes.xaxis, whole=True)

    def lines(self, lines: Sequence[Array] | Array, **look: Any) -> Any:
        return style.draw_lines(self.axes, self.trace(lines), **look)

    def dots(self, points: Array, marker: str = "o", **look: Any) -> Any:
        """Mark where agents are. Draw the lines first, since this also settles the view."""
        (drawn,) = self.axes.plot(*self.place(points).T, marker, **look)
        # Agents who stand still, or keep to one line, still need a view with some width.
        held = self.axes.dataLim
        if len(points) and np.isfinite(held.size).all():
            margin = 0.05 * held.size.max() or (1e-4 if self.projection else 1)
            self.axes.update_datalim((held.min + held.max) / 2 + [[-margin], [margin]])
        return drawn

    def discs(self, centres: Array, radii: Array, **look: Any) -> Any:
        """Shade the union of discs evenly, however many overlap."""
        rims = centres[:, None, :2] + radii[:, None, None] * RIM
        return shade(self.axes, np.array(self.trace(list(rims))), **look)

    def names(self, points: Array, texts: Iterable[str], colour: str = style.BLACK) -> None:
        style.write(self.axes, self.place(points), texts, colour)


def shade(axes: Any, outlines: Array, **look: Any) -> Any:
    """Fill the union of closed outlines, (n, points, 2), which all run the same way round."""
    patch = PathPatch(Path.make_compound_path_from_polys(outlines), linewidth=0, **look)
    axes.update_datalim(outlines.reshape(-1, 2))
    axes.autoscale_view()
    return axes.add_artist(patch)


def _longitude(degrees: float) -> str:
    return _compass((degrees + 180) % 360 - 180, "EW")


def _latitude(degrees: float) -> str:
    return _compass(degrees, "NS") if abs(degrees) <= 90 else ""


def _compass(degrees: float, sides: str) -> str:
    size = round(abs(degrees), 8)
    return f"{np.format_float_positional(size, trim='-')}°" + sides[int(degrees < 0)] * int(
        size % 180 > 0
    )
