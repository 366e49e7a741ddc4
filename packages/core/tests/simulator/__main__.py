import argparse
import traceback

from simulator.seeds import simulate

parser = argparse.ArgumentParser(
    prog="simulate", description="Check the guarantees over many seeds."
)
parser.add_argument("--seeds", type=int, default=20_000, help="how many to run")
parser.add_argument("--first", type=int, default=0, help="the seed to start from")
parser.add_argument("--seed", type=int, help="replay just this one")
arguments = parser.parse_args()

seeds = range(arguments.first, arguments.first + arguments.seeds)
if arguments.seed is not None:
    seeds = [arguments.seed]
failed = 0
for seed in seeds:
    try:
        simulate(seed)
    except Exception:
        traceback.print_exc()
        failed += 1
print(f"{len(seeds) - failed} passed, {failed} failed")
raise SystemExit(bool(failed))
