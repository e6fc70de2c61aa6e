"""Checks that each OpInfo sample matches PyTorch or is refused by name, and counts them."""

import argparse
import collections
import fnmatch
import gc
import itertools
import logging
import os
import random
import re
import sys
import warnings

import torch
from torch.utils._pytree import tree_leaves

from diecast.exporter.decompositions import decomposition_table
from diecast.exporter.ops import LOWERINGS
from opinfo.batches import DEPENDS_ON_DATA, check
from opinfo.gradients import gradient_samples_of
from opinfo.samples import OPS, samples_of

_BATCH = 48
# One op that needs decomposing sends its whole model down another path of the exporter. So an op
# with this many samples shares no model, and takes the path that it would take alone.
_ENOUGH_FOR_A_BATCH = 16
_VERDICTS = ("matched", "refused", "refused alike", "excluded", "failed")


def _in_batches(samples):
    for start in range(0, len(samples), _BATCH):
        yield from check(samples[start : start + _BATCH])


def _is_about_a_kernel(cause, sample):
    """Whether a refusal holds for any sample that runs the same kernels."""
    if sample.reads_data and re.search(DEPENDS_ON_DATA, cause):
        return True
    return any(f"{kernel}: the op is not supported" in cause for kernel in sample.kernels)


def _check_op(samples, known):
    """Traces one of the samples that need the same kernels outside `known` before the others.

    If it is refused for an op or for depending on data, the others are "refused alike" untraced.
    """
    groups, rest = collections.defaultdict(list), []
    for sample in samples:
        if unknown := frozenset(sample.kernels - known):
            # Pooling runs one kernel with or without indices, but is traced as two ops.
            groups[unknown, len(tree_leaves(sample.expected))].append(sample)
        else:
            rest.append(sample)
    followers = {group[0]: group[1:] for group in groups.values()}
    # A trace that stops would cost the other samples of its batch a second one.
    probes = [[sample] for sample in followers if sample.reads_data]
    probes.append([sample for sample in followers if not sample.reads_data])
    for sample, verdict, cause in itertools.chain.from_iterable(map(_in_batches, probes)):
        yield sample, verdict, cause
        if verdict == "refused" and _is_about_a_kernel(cause, sample):
            yield from ((other, "refused alike", cause) for other in followers[sample])
        else:
            rest += followers[sample]
    yield from _in_batches(rest)


def sweep(samples_by_op):
    """Yields each sample, with its verdict and the cause."""
    known, pool = {*LOWERINGS, *decomposition_table()}, []
    for candidates in samples_by_op:
        samples = []
        for sample in candidates:
            if reason := sample.run_in_pytorch():
                yield sample, "excluded", reason
            else:
                samples.append(sample)
        if len(samples) >= _ENOUGH_FOR_A_BATCH or any(s.reads_data for s in samples):
            yield from _check_op(samples, known)
            continue
        pool += samples
        if len(pool) >= _BATCH:
            yield from check(pool)
            pool = []
    yield from check(pool)


def _parse_arguments():
    parser = argparse.ArgumentParser(prog="tools/dev opinfo", description=__doc__)
    parser.add_argument("ops", nargs="*", help="OpInfo names or patterns, as in sum 'linalg.*'")
    parser.add_argument("--part", type=int, metavar="N", help="run one sample each of N ops")
    parser.add_argument("--each", type=int, metavar="N", help="run at most N samples of an op")
    parser.add_argument("--seed", type=int, default=0, help="chooses those ops and samples")
    parser.add_argument("--gradients", action="store_true", help="compare gradients, not results")
    parser.add_argument("-v", "--verbose", action="store_true", help="print every verdict")
    arguments = parser.parse_args()
    for pattern in arguments.ops:
        if not fnmatch.filter(OPS, pattern):
            parser.error(f"no OpInfo is named {pattern}")
    return arguments


def _choose(arguments):
    """For each op to run, its samples."""
    patterns = arguments.ops or ["*"]
    names = [name for name in OPS if any(fnmatch.fnmatchcase(name, p) for p in patterns)]
    chance, most = random.Random(arguments.seed), arguments.each
    if arguments.part is not None:
        names, most = chance.sample(names, min(arguments.part, len(names))), most or 1
    every = map(gradient_samples_of if arguments.gradients else samples_of, names)
    if most is None:
        return every
    return (chance.sample(each, min(most, len(each))) for each in map(list, every))


def main():
    arguments = _parse_arguments()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    # Samples use deprecated arguments on purpose, and PyTorch logs each trace that fails.
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    os.environ["DIECAST_CACHE_DIR"] = ""
    gc.freeze()
    gc.set_threshold(100_000)

    counts, ops, taken = collections.Counter(), set(), set()
    for sample, verdict, cause in sweep(_choose(arguments)):
        counts[verdict] += 1
        ops.add(sample.op)
        if verdict == "matched":
            taken.add(sample.op)
        if verdict == "failed" or arguments.verbose:
            print(f"{verdict}: {sample}: {' '.join(cause.split())}", flush=True)
    totals = ", ".join(f"{counts[verdict]} {verdict}" for verdict in _VERDICTS)
    print(f"{len(ops)} ops, {len(taken)} taken; {counts.total()} samples: {totals}")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
