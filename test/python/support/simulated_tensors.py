"""PyTorch tensors whose device is `cuda`, and whose memory is the simulator's.

They are real tensors, with real pointers, strides and devices. PyTorch's own CUDA code cannot run
on them, so this stands in for its allocator, its copies and its current stream.
"""

import copy
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch._subclasses import FakeTensor
from torch.overrides import TorchFunctionMode

from simulator import Simulator

_NON_BLOCKING, _NO_TIMING = 1, 2


@dataclass
class _Stream:
    sim: Simulator
    cuda_stream: int

    def wait_stream(self, other):
        event = self.sim.create("cuEventCreate", _NO_TIMING)
        self.sim.call("cuEventRecord", event, other.cuda_stream)
        self.sim.call("cuStreamWaitEvent", self.cuda_stream, event, 0)


class SimulatedCuda(TorchFunctionMode):
    """Device 1 of two, which is current."""

    def __init__(self, capability, monkeypatch):
        super().__init__()
        self.sim, self.device = Simulator(capability, devices=2), torch.device("cuda", 1)
        self.sim.use(1)
        self.stream = self.new_stream()
        self.recorded = []
        """The stream of each call of `record_stream`."""
        monkeypatch.setattr(torch.cuda, "current_stream", lambda _: _Stream(self.sim, self.stream))
        record = lambda _, stream: self.recorded.append(stream.cuda_stream)  # noqa: E731
        monkeypatch.setattr(torch.Tensor, "record_stream", record)

    def new_stream(self):
        return self.sim.create("cuStreamCreate", _NON_BLOCKING)

    def lend(self, fast):
        """Has a module that runs on the simulator take it for PyTorch's GPU."""
        assert fast.stats()["device_index"] == self.device.index
        fast._diecast.session.device = self.device
        return fast

    def empty(self, shape, dtype, offset=0):
        """Uninitialised memory, which starts `offset` elements into its allocation."""
        size = max((math.prod(shape) + offset) * dtype.itemsize, 1)
        # PyTorch's allocator would take it from its own pool.
        self.sim.library.diecastSimulatorPauseCounters(True)
        address = self.sim.empty(size, np.uint8, "the caller's").address
        self.sim.library.diecastSimulatorPauseCounters(False)
        storage = torch._C._construct_storage_from_data_pointer(address, self.device, size)
        layout = {"size": tuple(shape), "stride": torch.empty(shape, device="meta").stride()}
        place = {"data_ptr": address, "nbytes": size, "storage_offset": offset}
        metadata = {**layout, **place, "dtype": dtype, "device": self.device}
        return torch._C._construct_CUDA_Tensor_From_Storage_And_Metadata(metadata, storage)

    def upload(self, tensor, offset=0):
        """Queues the copy on the current stream."""
        result, tensor = self.empty(tensor.shape, tensor.dtype, offset), tensor.contiguous()
        self._copy("HtoD", result, tensor)
        return result

    def move(self, model):
        """A copy of `model` whose parameters and buffers are on the GPU."""
        moved = {id(x): self.upload(x.detach()) for x in (*model.parameters(), *model.buffers())}
        for parameter in model.parameters():
            moved[id(parameter)] = torch.nn.Parameter(moved[id(parameter)], requires_grad=False)
        return copy.deepcopy(model, moved)

    def download(self, tensor):
        result = torch.empty(tensor.shape, dtype=tensor.dtype)
        self._copy("DtoH", result, tensor)
        return result

    def _copy(self, way, to, source):
        addresses = to.data_ptr(), source.data_ptr()
        self.sim.call(f"cuMemcpy{way}Async_v2", *addresses, source.nbytes, self.stream)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        # An export traces with tensors that have no memory.
        if args and isinstance(args[0], FakeTensor):
            return function(*args, **kwargs)
        is_new = kwargs.get("device") == self.device
        if is_new and function is torch.empty:
            return self.empty(args[0], kwargs["dtype"])
        if is_new and function is torch.zeros and all(isinstance(n, int) for n in args):
            return self.upload(torch.zeros(args, dtype=kwargs["dtype"]))
        if is_new and function is torch.Tensor.new_empty:
            # Kernels read a state whole, and the simulator objects to bytes never written.
            return self.upload(torch.zeros(args[1:], dtype=args[0].dtype))
        if function is torch.Tensor.__setitem__ and args[0].is_cuda:
            return self._copy("DtoD" if args[2].is_cuda else "HtoD", args[0], args[2])
        if function is torch.Tensor.__getitem__ and args[0].is_cuda:
            return args[0].narrow(0, 0, args[1].stop)
        if function is torch.Tensor.clone and args[0].is_cuda:
            self._copy("DtoD", result := self.empty(args[0].shape, args[0].dtype), args[0])
            return result
        if function is torch.Tensor.cpu and args[0].is_cuda:
            return self.download(args[0])
        return function(*args, **kwargs)
