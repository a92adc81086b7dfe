"""Every timing, against its target. Run it on an idle machine.

python -m benchmarks [GROUP ...] [--quick] [--json] [--compile] [--avx2]
"""

import argparse
import json
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks.groups import GROUPS, QUICK, run

AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__.splitlines()[0])
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
    parser.add_argument("--quick", action="store_true", help=f"the groups {', '.join(QUICK)}")
    parser.add_argument("--json", action="store_true", help="print one JSON list")
    parser.add_argument("--compile", action="store_true", help="race torch.compile too (slow)")
    parser.add_argument("--avx2", action="store_true", help="ask every library for AVX2 code")
    args = parser.parse_args()
    if unknown := set(args.groups) - set(GROUPS):
        parser.error(f"no group is called {min(unknown)}")

    # The libraries read all this as they are imported.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    os.environ.update(AVX2 if args.avx2 else {}, OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
    from benchmarks.timing import HEADER, product_rate

    table, results = sys.stderr if args.json else sys.stdout, []
    rate = f"{product_rate() / 1e9:.0f} GFLOP/s"
    print(f"BLAS's float32 products run at {rate}\n\n{HEADER}", file=table, flush=True)
    for group in dict.fromkeys(QUICK * args.quick + args.groups or GROUPS):
        # Each in a fresh process, so that none inherits the peers' threads and memory.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            results += pool.submit(run, group, args.compile, args.json).result()
    if args.json:
        print(json.dumps(results))


if __name__ == "__main__":
    main()
