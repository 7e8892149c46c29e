#!/usr/bin/env python3
"""Train Fashion-MNIST in eager PyTorch, with the recipe that `make demo` prints.

    time dev/eager.py /usr/share/datasets/fashion-mnist model.pt --device cpu

This is the peer for the time from process start to a saved model. It does what a careful user
would: the data is resident, AdamW is fused, and the host waits for the device once an epoch.
"""
import argparse
import gzip
import math
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

BATCH, EPOCHS, VAL_ROWS = 256, 20, 6000
LR, DECAY, CLIP, DROPOUT, SMOOTHING, WARMUP = 2e-3, 0.05, 1.0, 0.1, 0.1, 0.02


def read_idx(path: Path, device: str) -> Tensor:
    data = bytearray(gzip.decompress(path.read_bytes()))
    return torch.frombuffer(data, dtype=torch.uint8, offset=4 + 4 * data[3]).to(device)


def rate_factor(done: int, steps: int) -> float:
    warmup = int(WARMUP * steps)
    if done < warmup:
        return (done + 1) / warmup
    return (1 + math.cos(math.pi * (done - warmup) / (steps - warmup))) / 2


def train(net: nn.Module, x: Tensor, y: Tensor) -> dict[str, Tensor]:
    """Returns the weights of the epoch with the best validation accuracy."""
    rows = torch.randperm(len(x), device=x.device)
    val, fit = rows[:VAL_ROWS], rows[VAL_ROWS:]
    params = list(net.parameters())
    groups = [{"params": params[0::2], "weight_decay": DECAY},
              {"params": params[1::2], "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, LR, fused=True)
    steps = EPOCHS * math.ceil(len(fit) / BATCH)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda done: rate_factor(done, steps))

    best, kept = -1.0, {}
    for _ in range(EPOCHS):
        net.train()
        for batch in fit[torch.randperm(len(fit), device=x.device)].split(BATCH):
            optimizer.zero_grad()
            F.cross_entropy(net(x[batch]), y[batch], label_smoothing=SMOOTHING).backward()
            nn.utils.clip_grad_norm_(params, CLIP, foreach=True)
            optimizer.step()
            schedule.step()
        net.eval()
        with torch.no_grad():
            accuracy = (net(x[val]).argmax(1) == y[val]).float().mean().item()
        if accuracy > best:
            best, kept = accuracy, {name: p.clone() for name, p in net.state_dict().items()}
    print(f"accuracy {best:.4f} on {VAL_ROWS} validation rows")
    return kept


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    torch.manual_seed(0)
    y = read_idx(args.folder / "train-labels-idx1-ubyte.gz", args.device).long()
    x = read_idx(args.folder / "train-images-idx3-ubyte.gz", args.device).view(len(y), -1).float()
    x.sub_(x.mean()).div_(x.std())
    net = nn.Sequential(nn.Linear(784, 256), nn.GELU(), nn.Dropout(DROPOUT),
                        nn.Linear(256, 128), nn.GELU(), nn.Dropout(DROPOUT), nn.Linear(128, 10))
    torch.save(train(net.to(args.device), x, y), args.out)


if __name__ == "__main__":
    main()
