#!/usr/bin/env python3
"""Time the ways that rows reach a net, each beside its peer or its floor.

    dev/feed.py build                  # everything; the GPU's parts only where there is one
    dev/feed.py build queue stream

process  `mlpc predict` on a file of one row, as a whole process
row      mlpc_predict on one row, against PyTorch
million  mlpc_predict on a million rows, against PyTorch, both from and to host memory
queue    1,000 calls of mlpc_learner_queue on a PyTorch stream, against `mlpc bench`
stream   training on a mapped file that is streamed, against resident rows and a pinned copy

Run `make all python` first. The library is called through that package, whose cost counts against
it: `row`, `million` and `queue` take its bare C calls.
"""
import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peers import CASES
from safetensors.torch import save_file
from torch import Tensor, nn

NETS = ["tiny", "mnist", "table"]
THREADS = torch.get_num_threads()
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


class Mlpc:
    """A build's command, its package, and the package's C calls."""

    def __init__(self, build: Path) -> None:
        self.command = build / "mlpc"
        sys.path.insert(0, str(build / "python"))
        self.package = import_module("mlpc")
        self.c = import_module("mlpc._library")
        self.lib = self.c.lib

    def address(self, tensor: Tensor) -> Any:
        return self.c.ffi.cast("void *", tensor.data_ptr())

    def bare_predict(self, model: Any, y: Tensor, x: Tensor) -> Callable[[], int]:
        arguments = model._handle, self.address(y), self.address(x), len(x)
        return partial(self.lib.mlpc_predict, *arguments)

    def run(self, *words: object) -> bytes:
        return subprocess.check_output([self.command, *map(str, words)], stderr=subprocess.DEVNULL)


def shape(name: str) -> tuple[list[int], dict[str, object]]:
    """A case's widths, and the settings of its training step."""
    dims, batch, loss = CASES[name].split(":")
    widths = [int(width) for width in dims.split("-")]
    return widths, {"hidden": ",".join(map(str, widths[1:-1])), "batch": batch, "device": "cuda",
                    "task": "classify" if loss == "ce" else "regress"}


def median_seconds(work: Callable[[], object], calls: int = 1, trials: int = 5) -> float:
    seconds = []
    for _ in range(1 + trials):
        start = time.perf_counter()
        for _ in range(calls):
            work()
        seconds.append((time.perf_counter() - start) / calls)
    return statistics.median(seconds[1:])


def same_nets(mlpc: Mlpc, name: str, device: str, **more: object) -> tuple[Any, nn.Module]:
    """Also leaves the model in the file `name`."""
    widths, recipe = shape(name)
    layers = [part for pair in zip(widths, widths[1:]) for part in (nn.Linear(*pair), nn.GELU())]
    net = nn.Sequential(*layers[:-1])
    save_file(net.state_dict(), name)
    if recipe["task"] == "classify":
        net.append(nn.Softmax(dim=1))
    model = mlpc.package.Model.load(name, activation="gelu", task=recipe["task"], device=device,
                                    **more)
    return model, net.to(device).eval()


def time_process(mlpc: Mlpc) -> None:
    for name in NETS:
        widths, recipe = shape(name)
        model, _ = same_nets(mlpc, name, "cpu")
        model.save("model", overwrite=True)
        np.savetxt("row.csv", np.random.rand(1, widths[0]), "%.4f", ",")
        seconds = median_seconds(partial(mlpc.run, "predict", "model", "row.csv"), trials=21)
        print(f"process {name:6} {1e3 * seconds:.2f} ms")


def in_chunks(net: nn.Module, device: str, y: Tensor, x: Tensor, chunk: int) -> None:
    for rows, outputs in zip(x.split(chunk), y.split(chunk)):
        outputs.copy_(net(rows.to(device)))


def torch_row_seconds(net: nn.Module, device: str, x: Tensor) -> float:
    """On the CPU, with whichever number of threads is fastest."""
    if device == "cuda":
        return median_seconds(lambda: net(x.cuda()).cpu(), 300)
    seconds = []
    for threads in sorted({1, min(4, THREADS), THREADS}):
        torch.set_num_threads(threads)
        seconds.append(median_seconds(partial(net, x), 300))
    return min(seconds)


def time_row(mlpc: Mlpc) -> None:
    for name in NETS:
        widths, _ = shape(name)
        x, y = torch.randn(1, widths[0]), torch.empty(1, widths[-1])
        for device, more in [("cpu", {"threads": THREADS})] + [(on, {}) for on in DEVICES]:
            model, net = same_nets(mlpc, name, device, **more)
            ours = median_seconds(mlpc.bare_predict(model, y, x), 1000)
            del model  # and its threads
            torch.testing.assert_close(y, net(x.to(device)).cpu())
            theirs = torch_row_seconds(net, device, x)
            print(f"row     {name:6} {device:4} {1e6 * ours:7.2f} us, PyTorch {1e6 * theirs:7.2f}:"
                  f" {theirs / ours:.1f}x", "with threads set" if more else "")


def time_million(mlpc: Mlpc, rows: int = 1_000_000) -> None:
    """PyTorch takes the rows in whichever size of chunk it is faster with."""
    for name in NETS:
        widths, _ = shape(name)
        x = torch.randn(rows // 100, widths[0]).repeat(100, 1)
        y, want = torch.empty(2, rows, widths[-1])
        for device in DEVICES:
            model, net = same_nets(mlpc, name, device)
            ours = median_seconds(mlpc.bare_predict(model, y, x), trials=3)
            peer = partial(in_chunks, net, device, want, x)
            chunks = [2048, 8192] if device == "cpu" else [65536, rows]
            theirs = min(median_seconds(partial(peer, chunk), trials=3) for chunk in chunks)
            torch.testing.assert_close(y, want)
            print(f"million {name:6} {device:4} {1e3 * ours:7.1f} ms, PyTorch {1e3 * theirs:7.1f}:"
                  f" {theirs / ours:.1f}x")


def made_up_targets(name: str, rows: int) -> Tensor:
    widths, recipe = shape(name)
    if recipe["task"] == "classify":
        return torch.randint(widths[-1], (rows,), dtype=torch.int32)
    return torch.randn(rows, widths[-1])


def queued_seconds(mlpc: Mlpc, name: str, calls: int = 1000) -> float:
    widths, recipe = shape(name)
    rows = int(str(recipe["batch"]))
    learner = mlpc.package.Learner(widths[0], widths[-1], **recipe)
    x = torch.randn(calls * rows, widths[0], device="cuda").split(rows)
    y = made_up_targets(name, calls * rows).cuda().split(rows)
    batches = [tuple(map(mlpc.address, batch)) for batch in zip(x, y)]
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    queue, handle = mlpc.lib.mlpc_learner_queue, mlpc.c.ffi.cast("void *", stream.cuda_stream)

    def queue_and_wait() -> None:
        assert not any(queue(learner._handle, *batch, rows, handle) for batch in batches)
        stream.synchronize()
        learner.wait()

    return median_seconds(queue_and_wait) / calls


def time_queue(mlpc: Mlpc) -> None:
    for name in NETS:
        bench = json.loads(mlpc.run("bench", name, "--device", "cuda", "--json"))["us_per_step"]
        ours = 1e6 * queued_seconds(mlpc, name)
        print(f"queue   {name:6} {ours:6.2f} us, bench {bench:6.2f}: {ours - bench:+.2f}")


def step_seconds(mlpc: Mlpc, recipe: dict[str, object], mib: int) -> float:
    """On x.npy and y.npy. Also leaves the model in a file named after `mib`."""
    steps = 12000
    os.environ["MLPC_RESIDENT_MIB"] = str(mib)
    lib, null = mlpc.lib, mlpc.c.ffi.NULL
    files = {"data": "x.npy", "labels": "y.npy"}
    call = mlpc.c.Call(dict(recipe, **files, shuffle=True, steps=steps, clip=1))
    with call.new("run", lib.mlpc_run_open, null, null, call.settings) as run:
        del os.environ["MLPC_RESIDENT_MIB"]
        start = time.perf_counter()
        call.check(lib.mlpc_train(run, null, null))
        seconds = time.perf_counter() - start
        model = call.new("model", lambda place: lib.mlpc_run_model(run, place))
    mlpc.package.Model(model).save(str(mib), overwrite=True)
    return seconds / steps


def copy_rate() -> float:
    pinned = torch.empty(1 << 27, dtype=torch.uint8, pin_memory=True)
    return len(pinned) / median_seconds(partial(pinned.cuda().copy_, pinned))


def compare_streaming(mlpc: Mlpc, name: str, dtype: torch.dtype, bins: int = 0) -> None:
    """Each column of the file becomes 1 + bins inputs. The copy is of what travels."""
    widths, recipe = shape(name)
    x = 4 * torch.rand((1 << 27) // widths[0], widths[0] // (1 + bins), device="cuda")
    np.save("x.npy", x.to(dtype).cpu().numpy())
    np.save("y.npy", made_up_targets(name, len(x)).numpy())
    recipe |= {"bins": bins, "val-split": 0, "calibrate": "no"} if bins else {"plain": "yes"}
    resident, streamed = (step_seconds(mlpc, recipe, mib) for mib in (99999, 0))
    assert Path("0").read_bytes() == Path("99999").read_bytes()

    targets = 1 if recipe["task"] == "classify" else widths[-1]
    row_bytes = min(2, dtype.itemsize) * widths[0] + 4 * targets
    copy = int(str(recipe["batch"])) * row_bytes / copy_rate()
    print(f"stream  {name:6} {dtype!s:13} {bins:2} bins {1e6 * streamed:6.2f} us, resident"
          f" {1e6 * resident:6.2f}, copy {1e6 * copy:5.2f}: {max(resident, copy) / streamed:.0%}")


def time_stream(mlpc: Mlpc) -> None:
    for name in NETS:
        compare_streaming(mlpc, name, torch.float32)
        compare_streaming(mlpc, name, torch.uint8)
    compare_streaming(mlpc, "mnist", torch.float32, bins=15)


def main() -> None:
    parts: dict[str, Callable[[Mlpc], None]]
    parts = {"process": time_process, "row": time_row, "million": time_million}
    if "cuda" in DEVICES:
        parts |= {"queue": time_queue, "stream": time_stream}
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("build", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    args = parser.parse_args()
    if not set(args.parts) <= set(parts):
        parser.error("the parts that can run here are " + ", ".join(parts))
    mlpc = Mlpc(args.build.resolve())
    with tempfile.TemporaryDirectory() as scratch, torch.inference_mode():
        os.chdir(scratch)
        for part in args.parts:
            parts[part](mlpc)


if __name__ == "__main__":
    main()
