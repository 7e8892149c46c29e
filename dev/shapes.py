#!/usr/bin/env python3
"""Time mlpc beside a peer on shapes drawn at random, which nothing was tuned to.

    shapes.py [--seed N] [--count N] [--peer jax] [--members] [--list]

Prints a Markdown table of microseconds a step, and the geometric mean of the ratios.
"""
import argparse
import json
import math
import random
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent


def draw_shape(rng: random.Random, members: bool) -> str:
    """Sizes are uniform in their logarithm, so that small and large ones are as likely."""
    def size(low: int, high: int) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    hidden = [size(16, 512) for _ in range(rng.randint(1, 6))]
    loss = rng.choice(["mse", "ce"])
    widths = [size(2, 1000), *hidden, size(1 if loss == "mse" else 2, 100)]
    net = "-".join(map(str, widths))
    if members:
        return f"{net}:{size(32, 1024)}:{loss}x{size(4, 128)}"
    return f"{net}:{size(32, 65536)}:{loss}"


def timings(command: list[str]) -> Iterator[dict[str, Any]]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield from map(json.loads, process.stdout or ())
    if process.returncode:
        sys.exit(f"{' '.join(command[:2])} failed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mlpc", default=str(HERE.parent / "build" / "mlpc"))
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--count", type=int, default=12)
    parser.add_argument("--peer", default="jax", help="one of peers.py's")
    parser.add_argument("--members", action="store_true", help="4 to 128 nets of each shape")
    parser.add_argument("--list", action="store_true", help="only print the shapes")
    args = parser.parse_args()
    rng = random.Random(args.seed)
    shapes = [draw_shape(rng, args.members) for _ in range(args.count)]
    if args.list:
        print("\n".join(shapes))
        return

    ours = list(timings([args.mlpc, "bench", "--json", "--device", "cuda", *shapes]))
    theirs = timings([sys.executable, str(HERE / "peers.py"), "--peers", args.peer, *shapes])
    print(f"Seed {args.seed}, {ours[0]['device']}\n")
    print(f"| Shape | Path | mlpc | {args.peer} | Ratio |\n|---|---|--:|--:|--:|")
    ratios = []
    for own, peer in zip(ours, theirs, strict=True):
        ratios.append(peer["us_per_step"] / own["us_per_step"])
        print(f"| {own['case']} | {own['path']} | {own['us_per_step']:.1f} "
              f"| {peer['us_per_step']:.1f} | {ratios[-1]:.2f} |", flush=True)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}")


if __name__ == "__main__":
    main()
