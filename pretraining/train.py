"""Train the in-context network on made-up tasks. Run it again with the same arguments to resume."""

import argparse
import time
from contextlib import nullcontext
from pathlib import Path

import torch
from episodes import Episode, episode, query_loss
from pytorch_optimizer import SOAP
from safetensors.torch import load_file, save_file

from kernwright.errors import InputError
from kernwright.kernels.in_context.network import Network
from kernwright.runtime.device import HOST, sent

BATCH = 16
RATE = 2e-3
WARM_UP = 800  # Episodes
COOLING = 0.6  # The share of the episodes, at the end, over which the rate falls to 0.
SAVE_EVERY = 2_000


def learn_from(network: Network, optimizer: torch.optim.Optimizer, tasks: list[Episode]) -> float:
    """One step on a batch of episodes, and their mean loss. No one episode's gradient may rule the step."""
    weights, losses = list(network.parameters()), []
    total = [torch.zeros_like(weight) for weight in weights]
    for task in tasks:
        try:
            loss = query_loss(network, task)
        except (InputError, torch.linalg.LinAlgError):  # A young network can ask for a kernel that overflows.
            continue
        slopes = torch.autograd.grad(loss, weights, allow_unused=True, materialize_grads=True)
        size = float(torch.nn.utils.get_total_norm(slopes))
        if size < float("inf"):
            torch._foreach_add_(total, slopes, alpha=1 / max(size, 1.0) / len(tasks))
            losses.append(float(loss.detach()))
    for weight, slope in zip(weights, total, strict=True):
        weight.grad = slope
    optimizer.step()
    return sum(losses) / max(1, len(losses))


def train(folder: Path, episodes: int, seed: int, device: torch.device, start: Path | None) -> None:
    torch.manual_seed(seed)
    network, done, checkpoint = Network().to(device), 0, folder / "checkpoint.pt"
    if start is not None:
        network.load_state_dict(load_file(start))
    optimizer = SOAP(network.parameters(), betas=(0.9, 0.99), weight_decay=0.01, precondition_1d=True)
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location=device)
        network.load_state_dict(saved["network"])
        optimizer.load_state_dict(saved["optimizer"])
        done = saved["done"]
    losses = []
    while done < episodes:
        tasks = [sent(episode(seed, index), device) for index in range(done, done + BATCH)]
        done += BATCH
        cooled = (1 - done / episodes) / COOLING + 0.01
        optimizer.param_groups[0]["lr"] = RATE * min(1, done / WARM_UP, cooled)
        with device if device != HOST else nullcontext():  # New tensors are then made on the GPU.
            losses.append(learn_from(network, optimizer, tasks))
        if done % SAVE_EVERY == 0 or done >= episodes:
            saved = {"network": network.state_dict(), "optimizer": optimizer.state_dict(), "done": done}
            torch.save(saved, checkpoint.with_suffix(".part"))
            checkpoint.with_suffix(".part").replace(checkpoint)
            save_file(network.state_dict(), folder / "weights.safetensors")
            mean = sum(losses) / len(losses)
            print(f"{done:,} episodes: loss {mean:.4f}, {time.process_time():.0f} s", flush=True)
            losses = []


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the checkpoint and weights.safetensors are written")
    parser.add_argument("--episodes", type=int, default=54_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", type=torch.device, default="cpu", help="cpu, or cuda")
    parser.add_argument("--start", type=Path, help="weights to go on from, in place of random ones")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    train(arguments.folder, arguments.episodes, arguments.seed, arguments.device, arguments.start)
