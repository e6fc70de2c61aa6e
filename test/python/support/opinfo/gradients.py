"""Samples whose result is the gradient of each operand, and the training step that finds them."""

import zlib
from dataclasses import dataclass

import torch
from torch.utils import _pytree as pytree

import diecast
from opinfo.samples import DTYPES, OPS, Sample

# These gradients are small differences of terms near 1, which are rounded in another order here.
_CANCELLING = {
    ("nn.functional.cosine_similarity", "bf16#3"),
    ("torch.ops.aten._safe_softmax.default", "bf16#3"),
}


def _loss(result):
    """Gives each element of each result a gradient of its own, which bf16 holds exactly."""
    floats = [x for x in pytree.tree_leaves(result) if torch.is_tensor(x) and x.requires_grad]
    total = 0
    for i, x in enumerate(floats):
        weights = ((torch.arange(x.numel()) + i) * 7 % 11 - 4.5) / 4
        total = total + (x * weights.view(x.shape)).sum().float()
    return total


class _Call(torch.nn.Module):
    def __init__(self, sample):
        super().__init__()
        self.run = sample.loss
        trained = [sample.leaves[i].float().clone() for i in sample.trained]
        self.trained = torch.nn.ParameterList(map(torch.nn.Parameter, trained))

    def forward(self, tensors):
        return self.run(tensors, list(self.trained))


class _Step(torch.nn.Module):
    def __init__(self, samples):
        super().__init__()
        self.start = torch.nn.Parameter(torch.zeros(()))
        self.calls = torch.nn.ModuleList(map(_Call, samples))

    def forward(self, inputs):
        total = self.start * 1
        for call, tensors in zip(self.calls, inputs, strict=True):
            total = total + call(tensors)
        return total


@dataclass(eq=False)
class GradientSample(Sample):
    trained: tuple[int, ...] = ()
    """The positions of the leaves that get a gradient."""

    def run_in_pytorch(self):
        if self.op == "to_sparse" or any(x.layout != torch.strided for x in self.tensors):
            return "the exporter takes no sparse tensors"
        if (self.op, self.label) in _CANCELLING:
            return "its terms cancel, which magnifies one rounding past the tolerance"
        return super().run_in_pytorch()

    def _reorders_ties(self):
        """`msort` returns no positions, but its gradient shows them."""
        if self.op != "msort":
            return super()._reorders_ties()
        (x,) = self.tensors
        return not torch.equal(x.argsort(dim=0), x.argsort(dim=0, stable=True))

    def loss(self, tensors, parameters):
        given = iter(tensors)
        leaves = [next(given) if torch.is_tensor(x) else x for x in self.leaves]
        for i, parameter in zip(self.trained, parameters, strict=True):
            leaves[i] = parameter.to(leaves[i].dtype).clone()
        return _loss(self._call(leaves))

    @torch.enable_grad()
    def _result(self, leaves):
        sources = [leaves[i].requires_grad_() for i in self.trained]
        loss = _loss(self._call([x.clone() if torch.is_tensor(x) else x for x in leaves]))
        return list(torch.autograd.grad(loss, sources, materialize_grads=True))

    @staticmethod
    @torch.enable_grad()
    def run_together(samples, inputs):
        fast = diecast.compile(_Step(samples), (inputs,), train=True, threads=1)
        fast(inputs).backward()

        def gradient(call, number, like):
            found = fast.get_parameter(f"calls.{call}.trained.{number}").grad
            return torch.zeros_like(like) if found is None else found.to(like.dtype)

        return [
            [gradient(call, number, sample.leaves[i]) for number, i in enumerate(sample.trained)]
            for call, sample in enumerate(samples)
        ]


def gradient_samples_of(name):
    op = OPS[name]
    for short, dtype in DTYPES.items():
        if not op.supports_autograd or dtype not in op.supported_backward_dtypes("cpu"):
            continue
        torch.manual_seed(zlib.crc32(name.encode()))
        with torch.enable_grad():
            inputs = list(op.sample_inputs("cpu", dtype, requires_grad=True))
        for number, each in enumerate(inputs):
            leaves, structure = pytree.tree_flatten(((each.input, *each.args), each.kwargs))
            trained = [i for i, x in enumerate(leaves) if torch.is_tensor(x) and x.requires_grad]
            leaves = [x.detach() if torch.is_tensor(x) else x for x in leaves]
            yield GradientSample(name, f"{short}#{number}", leaves, structure, trained=trained)
