"""The polar grid of cells, and how near two clouds on it are."""

from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.spatial import cKDTree

from optdeceive.core import limits
from optdeceive.core.arrays import Floats, Mask
from optdeceive.core.spec import Count, Number, Spec

Side = Annotated[Count, Field(ge=8, le=limits.GRID_SIDE, multiple_of=8)]


class Grid(Spec):
    """Range bin i is centred on i bins' distance. The azimuth bins divide the view evenly."""

    ranges: Side = 64
    azimuths: Side = 48
    range_bin: Annotated[Number, Field(ge=0.001, le=100)] = Field(0.134, description="In metres.")
    half_angle: Annotated[Number, Field(gt=0, le=1.5708)] = Field(0.87, description="Of the view, in radians.")

    def angles(self, count: int) -> Floats:
        return self.half_angle * ((2 * np.arange(count) + 1) / count - 1)

    @cached_property
    def points(self) -> Floats:
        """By range and azimuth: each cell's place across the view and ahead."""
        angles = self.angles(self.azimuths)
        return np.multiply.outer(np.arange(self.ranges) * self.range_bin, np.c_[np.sin(angles), np.cos(angles)])

    def distances(self, clouds: Mask, truths: Mask) -> Floats:
        """For each frame: the mean of the two mean nearest distances (Chamfer's), and the larger of the two medians.

        A cloud without a point is as far from the other as the grid reaches.
        """
        found = np.zeros((2, len(clouds)))
        for at, (cloud, truth) in enumerate(zip(clouds, truths, strict=True)):
            own, true = self.points[cloud], self.points[truth]
            if len(own) and len(true):
                both = cKDTree(true).query(own)[0], cKDTree(own).query(true)[0]
                found[:, at] = np.mean([side.mean() for side in both]), max(map(np.median, both))
            elif len(own) or len(true):
                found[:, at] = self.ranges * self.range_bin
        return found
