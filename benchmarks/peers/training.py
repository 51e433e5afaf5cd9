"""One training loop for all networks, on any device, and the timing of its steps."""

import gc
import math
import time

import numpy as np
import torch

WARM_UP = 0.05  # the share of the steps over which the step size rises; then it falls linearly
BETAS, DECAY = (0.9, 0.99), 1e-4  # AdamW's
BURST = 50  # steps that are queued on a GPU before another training has its turn
PACE_SECONDS = 0.25  # for each number of threads


class Training:
    """AdamW on a peer's loss, with clipped gradients, for a fixed number of steps.

    The batches, the step sizes and the count of steps lie on the device, so `step` takes nothing
    from the host and a GPU can replay it.
    """

    def __init__(self, kind, train, setting, case, steps, device):
        torch.manual_seed(0)
        self.peer = peer = kind(train, setting, case, device).to(device)
        self.runs, self.steps, self.on_gpu = peer.tensors(train), steps, device == "cuda"
        epochs = np.tile(np.arange(peer.samples), (steps * peer.batch // peer.samples + 1, 1))
        order = np.random.default_rng(0).permuted(epochs, axis=1).ravel()
        self.batches = peer.tensor(order[: steps * peer.batch].reshape(steps, -1))
        done = (np.arange(steps) + 0.5) / steps
        schedule = np.minimum(done / WARM_UP, (1 - done) / (1 - WARM_UP))
        self.rates = peer.tensor(setting["rate"] * schedule)
        self.rate, self.taken = self.rates[0].clone(), peer.tensor(np.array([0]))
        self.weights = list(peer.parameters())
        fused = not any(x.is_complex() for x in self.weights)
        self.optimiser = torch.optim.AdamW(
            self.weights,
            self.rate,
            BETAS,
            weight_decay=DECAY,
            capturable=self.on_gpu,
            fused=fused or None,
        )

    def step(self):
        self.rate.copy_(self.rates.index_select(0, self.taken)[0])
        self.optimiser.zero_grad()
        self.peer.loss(self.runs, self.batches.index_select(0, self.taken)[0]).backward()
        torch.nn.utils.clip_grad_norm_(self.weights, 1.0)
        self.optimiser.step()
        self.taken += 1

    def run(self, graphs):
        """Take all the steps, and yield after each burst of them."""
        step = self.step
        if self.on_gpu and graphs and self.steps > BURST:
            step = self.captured()
        for k in range(int(self.taken), self.steps):
            step()
            if k % BURST == 0:
                yield

    def captured(self):
        """Take a few steps, and return the step as a CUDA graph, or else as it is."""
        for _ in range(3):
            self.step()
        graph = torch.cuda.CUDAGraph()
        gc.disable()  # Collecting an older graph would spoil the capture.
        try:
            torch.cuda.set_sync_debug_mode("error")  # A failed step is harmless; a capture is not.
            self.step()
            torch.cuda.set_sync_debug_mode("default")
            self.optimiser.zero_grad()
            graph.capture_begin(capture_error_mode="relaxed")
            try:
                self.step()
            finally:
                graph.capture_end()
        except RuntimeError as error:
            print(f"{type(self.peer).__name__} runs without a CUDA graph: {error}", flush=True)
            return self.step
        finally:
            torch.cuda.set_sync_debug_mode("default")
            gc.enable()
        return graph.replay

    @torch.no_grad()
    def predict(self, runs):
        return self.peer.predict(self.peer.tensors(runs)).cpu().numpy()


def seconds_per_step(kind, train, setting, case):
    """Return the time of the quickest step seen on this machine, with one thread or two."""
    most, times = 100, []
    training = Training(kind, train, setting, case, 2 * most + 1, "cpu")
    training.step()
    for threads in 1, 2:
        torch.set_num_threads(threads)
        ends = [time.perf_counter()]
        while len(ends) <= threads or (ends[-1] - ends[0] < PACE_SECONDS and len(ends) <= most):
            training.step()
            ends.append(time.perf_counter())
        times += np.diff(ends).tolist()
    return min(times)


def steps_in(seconds, pace):
    """Return the steps that fit into a time, rounded up to two digits."""
    unit = 10 ** max(math.floor(math.log10(seconds / pace)) - 1, 0)
    return unit * math.ceil(seconds / pace / unit)
