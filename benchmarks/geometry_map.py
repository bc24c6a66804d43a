"""What BVR's shared location map saves over computing the geometry term for every pair.

python benchmarks/geometry_map.py [--width 256] [--size 800 1344]

One image's term for three point types, 50 keys and 8 heads, as `retinanet-bvr` computes it: one network for the
centres and one for the corners. Direct geometry would not fit in memory at once, so it runs on slices of the queries.
Memory is what training holds between its two passes: what autograd keeps and, as in the paper, the term itself.
"""

import argparse
import time
from collections.abc import Callable

import torch
from torch.utils.flop_counter import FlopCounterMode

from tightbox.bvr.geometry import DirectGeometry, SharedMap, fix_maps_for_good
from tightbox.models.devices import keep_freed_memory

KEYS, HEADS, MAP_SIZE, SLICE = 50, 8, 400, 1000


def held_for_backward(work: Callable[[], torch.Tensor]) -> int:
    """Bytes of the result and of the tensors that autograd holds on to, each storage counted once."""
    storages = {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        note(work())
    return sum(storage.nbytes() for storage in storages.values())


def measure(term: torch.nn.Module, pieces: list[torch.Tensor]) -> tuple[float, float, float]:
    """Multiply-adds in G, seconds without gradients, and megabytes held for the backward pass."""
    with torch.no_grad():
        term(pieces[0])
        start = time.perf_counter()
        for piece in pieces:
            term(piece)
        seconds = time.perf_counter() - start
    memory = 0
    with FlopCounterMode(display=False) as counter:
        for piece in pieces:
            memory += held_for_backward(lambda piece=piece: term(piece.detach().requires_grad_()))
    # The counter leaves out bilinear sampling, which is four multiply-adds a value.
    sampling = 4 * HEADS * sum(piece.numel() // 2 for piece in pieces) if isinstance(term, SharedMap) else 0
    return (counter.get_total_flops() / 2 + sampling) / 1e9, seconds, memory / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--width", type=int, default=256, help="of the geometry network; the paper's is 512")
    parser.add_argument("--size", type=int, nargs=2, default=(800, 1344), metavar=("HEIGHT", "WIDTH"))
    arguments = parser.parse_args()
    keep_freed_memory()
    height, width = arguments.size
    queries = sum(-(-height // stride) * -(-width // stride) for stride in (8, 16, 32, 64, 128))
    branches = [torch.rand(types, queries, KEYS, 2) * MAP_SIZE - MAP_SIZE / 2 for types in (1, 2)]
    slices = [piece for branch in branches for piece in branch.split(SLICE, 1)]

    shared = SharedMap(arguments.width, HEADS, MAP_SIZE, log=False)
    rows = {"direct": measure(DirectGeometry(arguments.width, HEADS, log=False), slices)}
    rows["shared map"] = measure(shared, branches)
    fix_maps_for_good(shared)
    rows["shared map, computed once"] = measure(shared, branches)
    print("| Geometry | Multiply-adds, G | Seconds | Held for backward, MB |\n|---|---|---|---|")
    for name, row in rows.items():
        cells = (f"{value:.2f} ({direct / value:.0f}x)" for value, direct in zip(row, rows["direct"], strict=True))
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
