"""Everything is jitted, with the state donated so that it is updated in place."""

import functools

import flashbax
import jax

from benchmarks.workloads._libraries import ALPHA, BETA, FIELDS, Library

# Handing each call to another thread only adds latency when the caller needs the batch at once.
jax.config.update("jax_cpu_enable_async_dispatch", False)


class Buffer(Library):
    """A trajectory buffer read in windows: of two steps, as its flat buffers are, or of single frames."""

    def __init__(self, size, example, *, prioritised=False, frames=False):
        self.prioritised, self.frames = prioritised, frames
        make = flashbax.make_trajectory_buffer
        if prioritised:
            make = functools.partial(flashbax.make_prioritised_trajectory_buffer, priority_exponent=ALPHA)
        window = len(example[0]) + 1 if frames else 2
        self._make = functools.partial(
            make,
            add_batch_size=1,
            sample_sequence_length=window,
            period=1,
            min_length_time_axis=window,
            max_length_time_axis=size,
        )
        buffer = self._make(sample_batch_size=1)
        self.state = jax.jit(buffer.init)(*self.native(example))
        self._key = jax.random.key(0)
        self._samplers = {}

        def adder(axes):
            def add(state, steps):
                return buffer.add(state, jax.tree.map(lambda x: jax.numpy.expand_dims(x, axes), steps))

            return jax.jit(add, donate_argnums=0)

        self._add, self._extend = adder((0, 1)), adder(0)

    def native(self, step):
        fields = dict(zip(FIELDS, step, strict=True))
        del fields["next_obs"]  # It is read from the following step.
        if self.frames:
            fields["obs"] = fields["obs"][..., -1, :, :]
        return (jax.device_put(fields),)

    def add(self, fields):
        self.state = self._add(self.state, fields)

    def wait(self):
        jax.block_until_ready(self.state)

    def fill(self, source, count):
        for block in source.blocks(count):
            self.state = self._extend(self.state, *self.native(block))
        self.wait()

    def sampler(self, batch_size):
        if batch_size not in self._samplers:
            self._samplers[batch_size] = self._compile(self._make(sample_batch_size=batch_size))
        return self._samplers[batch_size]

    def _transitions(self, windows):
        obs = windows["obs"]
        obs, next_obs = (obs[:, :-1], obs[:, 1:]) if self.frames else (obs[:, 0], obs[:, 1])
        return {name: values[:, -2] for name, values in windows.items()} | {"obs": obs, "next_obs": next_obs}

    def _compile(self, buffer):
        @jax.jit
        def draw(state, key):
            key, subkey = jax.random.split(key)
            batch = buffer.sample(state, subkey)
            data = self._transitions(batch.experience)
            if self.prioritised:
                weights = batch.probabilities**-BETA
                data |= {"indices": batch.indices, "weights": weights / weights.max()}
            return key, data

        def sample():
            self._key, data = draw(self.state, self._key)
            return jax.block_until_ready(data)

        if not self.prioritised:
            return sample
        # Kept apart from `draw`: jitted as one function, the pair took several times as long.
        update = jax.jit(buffer.set_priorities, donate_argnums=0)

        def learn(priorities):
            data = sample()
            self.state = update(self.state, data["indices"], priorities)
            return data

        return learn
