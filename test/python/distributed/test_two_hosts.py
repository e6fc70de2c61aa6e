"""Training between two network namespaces, whose ranks share nothing but TCP."""

import copy
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import diecast
import models
from driver import SUPPORT, script_environment

STEPS = 3


def train_gpt2(rank):
    torch.manual_seed(0)
    model = models.small_gpt2()
    reference = copy.deepcopy(model)
    batches = models.tokens(2 * STEPS, 12)["input_ids"].view(STEPS, 2, 1, 12)

    def arguments(ids):
        return {"input_ids": ids, "labels": ids}

    fast = diecast.compile(model, (), arguments(batches[0, 0]), train=True, threads=1)
    report = {}
    for name, module, ranks in ("fast", fast, [rank]), ("reference", reference, [0, 1]):
        optimiser = torch.optim.SGD(module.parameters(), lr=0.1, momentum=0.9)
        for batch in batches:
            for each in ranks:
                (module(**arguments(batch[each])).loss / len(ranks)).backward()
            optimiser.step()
            optimiser.zero_grad()
        report[name] = fast.full_state_dict() if module is fast else module.state_dict()
    return {**report, "stats": fast.stats()}


class Tied(torch.nn.Module):
    """Each of its two uses gives the weight a gradient of 1."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = torch.nn.Embedding(5, 2), torch.nn.Linear(2, 5, bias=False)
        self.head.weight = self.embed.weight = torch.nn.Parameter(torch.ones(5, 2))

    def forward(self, ids, x):
        return self.embed(ids).sum() + self.head(x).sum()


def train_tied():
    inputs = torch.arange(5), torch.ones(1, 2)
    fast = diecast.compile(Tied(), inputs, train=True, threads=1)
    fast(*inputs).backward()
    torch.optim.SGD(fast.parameters(), lr=0.25).step()
    return fast.full_state_dict(), fast(*inputs).item()


def main(folder):
    torch.set_num_threads(1)
    rank = ["first", "second"].index(socket.gethostname())
    torch.save({"gpt2": train_gpt2(rank), "tied": train_tied()}, folder / f"{rank}.pt")


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """What each rank reports, and the bytes that crossed the link."""
    folder = tmp_path_factory.mktemp("hosts")
    line = [SUPPORT / "two_hosts.sh", "--timeout", "300", sys.executable, __file__, folder]
    done = subprocess.run(line, env=script_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)], int(done.stdout.split()[-1])


def test_gpt2_trains_as_in_pytorch(job):
    reports, link_bytes = job
    for rank, report in enumerate(each["gpt2"] for each in reports):
        torch.testing.assert_close(report["fast"], report["reference"], rtol=1e-5, atol=1e-5)
        stats = report["stats"]
        assert (stats["rank"], stats["gather"]) == (rank, "collective")
        assert link_bytes > STEPS * stats["gathered_bytes"] > 0


def test_a_tied_weight_takes_one_step_for_both_its_uses(job):
    for weights, loss in (report["tied"] for report in job[0]):
        assert {name: weight.tolist() for name, weight in weights.items()} == {
            "embed.weight": [[0.5, 0.5]] * 5,
            "head.weight": [[0.5, 0.5]] * 5,
        }
        assert loss == 10


if __name__ == "__main__":
    main(Path(sys.argv[1]))
