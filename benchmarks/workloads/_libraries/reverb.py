import numpy as np
import reverb
import tensorflow as tf

from benchmarks.workloads._libraries._trajectories import TABLE, Trajectories


class Buffer(Trajectories):
    api = reverb

    def __init__(self, size, example, *, chunk_length=None, **options):
        chunk_length = chunk_length or (8 if options.get("frames") else 4)  # The fastest that hold an item.
        super().__init__(size, example, keep=chunk_length, **options)
        for name in self.native(example)[0]:
            self.writer.configure((name,), num_keep_alive_refs=chunk_length, max_chunk_length=chunk_length)

    def batches(self, batch_size):
        (step,) = self.native(self.example)
        step = {name: np.asarray(value) for name, value in step.items()}
        shapes = {name: (self.span,) * (name == "obs") + value.shape for name, value in step.items()}
        dataset = reverb.TrajectoryDataset(
            self.client.server_address,
            TABLE,
            dtypes={name: tf.as_dtype(value.dtype) for name, value in step.items()},
            shapes={name: tf.TensorShape(shape) for name, shape in shapes.items()},
            max_in_flight_samples_per_worker=2 * batch_size,
            num_workers_per_iterator=16,
        )
        return dataset.batch(batch_size).as_numpy_iterator()
