"""What one SLM shows, and the patterns that wait to be shown."""

import hashlib
import math
from collections import OrderedDict

import numpy as np

from labctl.devices.checks import checked_levels, level_type
from labctl.devices.config import BenchConfig, SlmConfig, overlap
from labctl.devices.control import Pattern
from labctl.devices.protocols import DeviceError, Levels
from labctl.errors import LabctlError
from labctl.optics.geometry import Box

MAX_STORED_BYTES = 512 << 20
MAX_STORED_PATTERNS = 100_000
MAX_NAMED_PATTERNS = 256
PREVIEW_PIXELS = 100_000
# As a share of a plane's side: as far as a calibration may move it.
PREVIEW_MARGIN = 1 / 6


def box_of(pattern: Pattern) -> Box:
    """Returns the panel pixels that a pattern covers."""
    return Box(pattern.top_px, pattern.left_px, *pattern.levels.shape)


def checked_pattern(config: BenchConfig, pattern: Pattern) -> Pattern:
    """Returns a pattern in its panel's integer type. Raises `LabctlError` if the panel cannot show it."""
    levels = checked_levels(config, pattern.slm, pattern.levels)
    if levels is not pattern.levels:
        pattern = Pattern(pattern.slm, levels, pattern.top_px, pattern.left_px)
    shape = config.slms[pattern.slm].shape_px
    if not box_of(pattern).lies_within(shape):
        raise DeviceError(f"{pattern.slm}: a pattern at {tuple(box_of(pattern))} is off the {shape} panel.")
    return pattern


def previewed_box(config: BenchConfig, slm: str) -> Box:
    """Returns the part of a panel that surrounds its planes."""
    shape = config.slms[slm].shape_px
    boxes = np.array([config.box(at) for at in config.regions() if at.slm == slm] or [Box(0, 0, *shape)])
    margin = math.ceil(PREVIEW_MARGIN * boxes[:, 2:].max())
    first = np.maximum(boxes[:, :2].min(axis=0) - margin, 0)
    last = np.minimum((boxes[:, :2] + boxes[:, 2:]).max(axis=0) + margin, shape)
    return Box(*first.tolist(), *(last - first).tolist())


class Panel:
    """The whole picture of one SLM, and the ids of the patterns that are whole in it."""

    def __init__(self, config: SlmConfig) -> None:
        self.levels: Levels = np.zeros(config.shape_px, level_type(config))
        self.pattern_ids: tuple[str, ...] = ()
        # The SLM's count of failures when it was last sent `levels`. None means that it has yet to be.
        self.sent_at_failures: int | None = None
        self._boxes: dict[str, Box] = {}

    def draw(self, pattern_id: str, pattern: Pattern) -> None:
        """Draws a checked pattern over the picture, which then has to be sent again."""
        self.sent_at_failures = None
        levels = pattern.levels
        box = box_of(pattern)
        if levels.shape == self.levels.shape and not levels.flags.writeable and levels.flags.c_contiguous:
            # Nobody can change it, so it serves as the panel's frame until part of that is drawn over.
            self.levels = levels
        else:
            if not self.levels.flags.writeable:
                self.levels = self.levels.copy()
            self.levels[box.slices] = levels
        whole = [(name, other) for name, other in self._boxes.items() if not overlap(box, other)]
        self._boxes = dict([*whole[: MAX_NAMED_PATTERNS - 1], (pattern_id, box)])
        self.pattern_ids = tuple(self._boxes)

    def preview(self, box: Box) -> Levels:
        """Returns a copy of part of the picture, thinned out to about `PREVIEW_PIXELS` pixels."""
        step = math.ceil(math.sqrt(box.height * box.width / PREVIEW_PIXELS))
        return self.levels[box.slices][::step, ::step].copy()


class PatternStore:
    """Uploaded patterns by the hash of their content. When it is full, the least recently used go."""

    def __init__(self) -> None:
        self._patterns: OrderedDict[str, Pattern] = OrderedDict()
        self._bytes = 0

    def add(self, pattern: Pattern) -> str:
        """Keeps a copy of a checked pattern, and returns its id."""
        levels = pattern.levels.copy()
        levels.flags.writeable = False
        digest = hashlib.sha256(repr((pattern.slm, *map(int, box_of(pattern)), levels.dtype.str)).encode())
        digest.update(levels.data)
        pattern_id = digest.hexdigest()[:32]
        if pattern_id not in self._patterns:
            self._patterns[pattern_id] = Pattern(pattern.slm, levels, pattern.top_px, pattern.left_px)
            self._bytes += levels.nbytes
        self._patterns.move_to_end(pattern_id)
        while self._bytes > MAX_STORED_BYTES or len(self._patterns) > MAX_STORED_PATTERNS:
            self._bytes -= self._patterns.popitem(last=False)[1].levels.nbytes
        return pattern_id

    def get(self, pattern_id: str) -> Pattern:
        """Returns a pattern. Raises `LabctlError` if it was never added, or has been dropped since."""
        if pattern_id not in self._patterns:
            raise LabctlError(f"The bench holds no pattern {pattern_id[:64]!r}. Upload it again.")
        self._patterns.move_to_end(pattern_id)
        return self._patterns[pattern_id]
