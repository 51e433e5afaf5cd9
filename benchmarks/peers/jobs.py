"""A job is one peer on one case: three trials, a fit with our allowance, and one with ten times it.

Jobs are generators that yield whenever they would wait, for data or for the GPU. One process can
so keep several CUDA streams busy, which small networks need in order to fill a GPU.
"""

import time
import traceback
from importlib.metadata import version
from queue import Empty

import numpy as np
import torch
from kept import COLUMNS, append, rows

from peers import data
from peers.compiled import CompiledTraining
from peers.networks import NETWORKS
from peers.reduced import REDUCED
from peers.training import Training, seconds_per_step, steps_in

PACE_COLUMNS = "task,peer,setting,seconds"
PACE_RUNS = 4  # A step's time does not depend on the number of runs.
HELD_OUT = 0.2  # the share of the training runs that validates the trials


def named(setting):
    return " ".join(f"{key}={value}" for key, value in setting.items())


def paces(path):
    """Return the seconds for a step, by task, peer and setting."""
    return {(x["task"], x["peer"], x["setting"]): float(x["seconds"]) for x in rows(path)}


def pace(case, peer, options):
    """Time each of a peer's settings that the file of paces lacks."""
    known = paces(options.paces)
    torch.set_flush_denormal(True)
    if peer in REDUCED or sum(key[:2] == (case.task, peer) for key in known) == 3:
        return
    train = data.loaded(case, PACE_RUNS, options, tested=False)[0]
    train = data.arrays(case, train, train)[0]
    for setting in NETWORKS[peer].settings(train):
        row = {"task": case.task, "peer": peer, "setting": named(setting)}
        if tuple(row.values()) not in known:
            seconds = seconds_per_step(NETWORKS[peer], train, setting, case)
            append(options.paces, PACE_COLUMNS, **row, seconds=f"{seconds:.3g}")
            print(*row.values(), f"{1e3 * seconds:.1f} ms", flush=True)


def error(found, runs):
    """Return `evaluate`'s error: the relative L2 error's mean over runs, channels and any steps."""
    true, real = runs["y"], runs.get("real", 1)
    first, geometric = runs.get("scoring", (None, False))
    true = true if first is None else true[:, first + 1 :]
    with np.errstate(all="ignore"):
        misses, sizes = (np.linalg.norm(x * real, axis=-2) for x in (found - true, true))
        errors = np.where(np.isfinite(misses), misses / sizes, np.inf).mean(axis=(0, -1))
    return float(np.exp(np.log(errors).mean()) if geometric else errors.mean())


def fitted(case, peer, setting, seconds, train, test, options):
    """Fit a peer, and return its error on `test` and its number of steps."""
    if peer in REDUCED:
        return error(REDUCED[peer](train, setting).predict(test), test), ""
    steps = options.steps or steps_in(
        seconds, paces(options.paces)[case.task, peer, named(setting)]
    )
    loop = CompiledTraining if options.compiled else Training
    training = loop(NETWORKS[peer], train, setting, case, steps, options.device)
    yield from training.run(not options.eager)
    yield
    return error(training.predict(test), test), steps


def job(case, peer, done, options):
    """Add the peer's rows to the results, but for those in `done`, which has them by `times`."""
    kind, chosen = (NETWORKS | REDUCED)[peer], done.get(1, {}).get("setting")
    device = "cpu" if peer in REDUCED else options.device
    packages = kind.packages
    if peer in NETWORKS:
        packages += ("torch", "jax") if options.compiled else ("torch",)
    for times in sorted({*options.times} - done.keys()):
        start, path = time.time(), data.path_of(case, case.runs_at(times), options.cache)
        while not path.exists():
            if path.with_suffix(".failed").exists():
                raise RuntimeError("The data could not be made.")
            yield
        (train, test), seconds, trials = data.kept(path), times * case.seconds, []
        settings = {named(x): x for x in kind.settings(train)}
        if chosen is None or peer in REDUCED:
            held = int(HELD_OUT * len(train["y"]))
            split = data.some(train, slice(-held)), data.some(train, slice(-held, None))
            for setting in settings.values():
                trials.append((yield from fitted(case, peer, setting, seconds, *split, options))[0])
            chosen = list(settings)[np.argmin(trials)]
        found, steps = yield from fitted(
            case, peer, settings[chosen], seconds, train, test, options
        )
        row = {
            "task": case.task,
            "our_runs": case.runs,
            "peer": peer,
            "times": times,
            "runs": len(train["y"]),
            "setting": chosen,
            "seconds": f"{seconds:.0f}",
            "steps": steps,
            "device": torch.cuda.get_device_name() if device == "cuda" else device,
            "validation": " ".join(f"{x:.2e}" for x in trials) or "chosen at times=1",
            "error": f"{found:.2e}",
        }
        versions = " ".join(f"{name} {version(name)}" for name in packages)
        append(options.results, COLUMNS, **row, versions=versions)
        print(*row.values(), f"({time.time() - start:.0f} s)", sep=" | ", flush=True)


def work(queue, options):
    """Run jobs from the queue until it is empty, `options.together` at a time."""
    torch.set_num_threads(1)  # Threads that share their cores with other processes mostly spin.
    torch.set_flush_denormal(True)
    torch.backends.cudnn.allow_tf32 = False  # Its ten bits would cost the peers accuracy.
    on_gpu = options.device == "cuda"
    streams = [torch.cuda.Stream() if on_gpu else None for _ in range(options.together)]
    running, more = {}, True
    while running or more:
        for slot, stream in enumerate(streams):
            if more and slot not in running:
                try:
                    case, peer, done = queue.get_nowait()
                    running[slot] = f"{case.task} {peer}", job(case, peer, done, options)
                except Empty:
                    more = False
            if slot in running and (stream is None or stream.query()):
                with torch.cuda.stream(stream):
                    if not advanced(*running[slot]):
                        del running[slot]
                        torch.cuda.empty_cache()
        time.sleep(1e-3)


def advanced(name, steps):
    """Take a job to its next pause, and return whether it goes on. A failure ends this job only."""
    try:
        next(steps)
    except StopIteration:
        return False
    except Exception:
        print(f"{name} failed:\n{traceback.format_exc(-4)}", flush=True)
        return False
    return True
