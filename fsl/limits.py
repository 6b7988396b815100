"""The largest settings that fsl takes. Beyond them a request is a slip, and is refused at once."""

from typing import Annotated

from pydantic import Field

MOST_STEPS = 10_000_000
MOST_EPISODES = 100_000
MOST_SCORED_IMAGES = 50_000_000
"""Summed over the episodes of one evaluation."""
MOST_IMAGE_SIZE = 1024
MOST_STORED_SIDE = 8192
MOST_PIXELS_IN_A_STEP = 1_000_000_000
MOST_QUERIES_IN_A_STEP = 1_000_000
MOST_PARAMETERS = 1_000_000_000
"""Of a network that fsl builds itself."""
MOST_TRIALS = 10_000
MOST_YAML_VALUES = 100_000
"""With its aliases written out."""
MOST_YAML_BYTES = 1_000_000

Steps = Annotated[int, Field(ge=1, le=MOST_STEPS)]
EpisodeCount = Annotated[int, Field(ge=2, le=MOST_EPISODES)]
ImageSize = Annotated[int, Field(ge=1, le=MOST_IMAGE_SIZE)]
Count = Annotated[int, Field(ge=1, le=100_000)]
"""Of classes, shots, queries, copies, rounds, and images or episodes in a batch."""
Way = Annotated[Count, Field(ge=2)]
Width = Annotated[int, Field(ge=1, le=4096)]
"""Of a layer; and any other size or number of repeats within a model."""
