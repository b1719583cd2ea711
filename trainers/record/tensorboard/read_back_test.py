"""Has the real TensorBoard read the folder that write_sample_events wrote."""

import sys

from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

events = EventAccumulator(sys.argv[1], tensor_size_guidance={"scalars": 0})
events.Reload()
points = [(event.step, make_ndarray(event.tensor_proto).item()) for event in events.Tensors("train/loss")]
assert points == [(step, step / 4 + (1000 if step >= 200 else 0)) for step in range(1, 251)], points
print(f"TensorBoard reads {len(points)} points, and has dropped those that the resumed run replaced.")
