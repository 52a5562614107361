"""Train the in-context network on made-up tasks. Run it again with the same arguments to resume.

Worker processes each take an episode and the latest weights, and return a gradient. A step follows every
`BATCH` of them, so with several workers a gradient may be a step or two old (asynchronous SGD).
"""

import argparse
import multiprocessing
import time
from concurrent.futures import FIRST_COMPLETED, Executor, ProcessPoolExecutor, wait
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
import torch
from episodes import episode, query_loss
from pytorch_optimizer import SOAP
from safetensors.torch import load_file, save_file
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from kernwright.errors import InputError
from kernwright.kernels.in_context.network import Network

BATCH = 16
WARM_UP = 800  # Episodes
COOLING = 0.6  # The share of the time, at the end, over which the rate falls to 0.
SAVE_EVERY = 2_000


@dataclass(frozen=True)
class Run:
    """What is trained, where, and for how long. The command's help describes each field."""

    folder: Path
    seconds: float
    squared_error: bool
    seed: int = 0
    workers: int = 1
    device: str = "cpu"
    start: Path | None = None
    rate: float = 1.5e-3


def gradient(run: Run, index: int, weights: np.ndarray) -> tuple[float, np.ndarray] | None:
    """One episode's loss and its gradient, clipped so that no episode rules a step."""
    network = Network()
    vector_to_parameters(torch.from_numpy(weights), network.parameters())
    try:
        loss = query_loss(network, episode(run.seed, index, run.squared_error), torch.device(run.device))
    except (InputError, torch.linalg.LinAlgError):  # A young network can ask for a kernel that overflows.
        return None
    slopes = torch.autograd.grad(loss, list(network.parameters()), allow_unused=True, materialize_grads=True)
    slope = parameters_to_vector(slopes)
    if not slope.norm().isfinite():
        return None
    return float(loss.detach()), (slope / slope.norm().clamp(min=1)).numpy()


def step(network: Network, optimizer: torch.optim.Optimizer, slopes: list[np.ndarray], rate: float) -> None:
    """Move the weights along the mean of these gradients."""
    weights = list(network.parameters())
    parts = torch.from_numpy(np.mean(slopes, 0)).split([weight.numel() for weight in weights])
    for weight, part in zip(weights, parts, strict=True):
        weight.grad = part.view_as(weight)
    optimizer.param_groups[0]["lr"] = rate
    optimizer.step()


def train(run: Run, pool: Executor) -> None:
    """Train until `run.seconds` have been spent, counting those in the checkpoint."""
    torch.manual_seed(run.seed)
    network, checkpoint = Network(), run.folder / "checkpoint.pt"
    optimizer = SOAP(network.parameters(), betas=(0.9, 0.99), weight_decay=0.01, precondition_1d=True)
    done, spent = 0, 0.0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        network.load_state_dict(saved["network"])
        optimizer.load_state_dict(saved["optimizer"])
        done, spent = saved["done"], saved["spent"]
    elif run.start is not None:
        network.load_state_dict(load_file(run.start))

    began, indices = time.monotonic() - spent, count(done)
    running, finished, losses = set(), [], []
    while spent < run.seconds:
        weights = parameters_to_vector(network.parameters()).detach().numpy()
        while len(finished) < BATCH:
            while len(running) <= run.workers:  # One waits in the queue, so that no worker idles.
                running.add(pool.submit(gradient, run, next(indices), weights))
            ended, running = wait(running, return_when=FIRST_COMPLETED)
            finished += filter(None, (each.result() for each in ended))
        batch, finished = finished[:BATCH], finished[BATCH:]
        done, spent = done + BATCH, time.monotonic() - began
        cooled = max(0, 1 - spent / run.seconds) / COOLING + 0.01
        step(network, optimizer, [slope for _, slope in batch], run.rate * min(1, done / WARM_UP, cooled))
        losses += [loss for loss, _ in batch]
        if done % SAVE_EVERY == 0 or spent >= run.seconds:
            saved = {"network": network.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save({**saved, "done": done, "spent": spent}, checkpoint.with_suffix(".part"))
            checkpoint.with_suffix(".part").replace(checkpoint)
            save_file(network.state_dict(), run.folder / "weights.safetensors")
            print(f"{done:,} episodes: loss {np.mean(losses):.4f}, {spent:.0f} s", flush=True)
            losses = []


def use_one_core() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the checkpoint and weights.safetensors are written")
    parser.add_argument("--seconds", type=float, default=7_200, help="how long to train")
    parser.add_argument("--squared-error", action="store_true", help="regressions, scored by CRPS too")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=1, help="processes, of one core each")
    parser.add_argument("--device", default="cpu", help="of each episode's exact solve: cpu, or cuda")
    parser.add_argument("--start", type=Path, help="weights to go on from, in place of random ones")
    parser.add_argument("--rate", type=float, default=Run.rate, help="the highest learning rate")
    given = Run(**vars(parser.parse_args()))
    use_one_core()
    given.folder.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(given.workers, multiprocessing.get_context("spawn"), use_one_core) as workers:
        train(given, workers)
