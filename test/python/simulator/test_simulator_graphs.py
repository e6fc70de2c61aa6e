"""The simulator's CUDA graphs: their order, their updates, and what they refuse."""

import ctypes
from ctypes import byref, c_uint, c_uint64, c_void_p

import numpy as np
import pytest

from simulator import Fault, Simulator

PTX = """
.version 8.0
.target sm_80
.address_size 64
.visible .entry append(.param .u64 word, .param .u64 digit) {
  .reg .b64 %rd<3>;
  ld.param.u64 %rd0, [word];
  ld.param.u64 %rd1, [digit];
  ld.global.u64 %rd2, [%rd0];
  mad.lo.u64 %rd2, %rd2, 10, %rd1;
  st.global.u64 [%rd0], %rd2;
  ret;
}
"""
NON_BLOCKING = 1


class Node(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS."""

    _fields_ = (
        ("function", c_uint64),
        ("grid_and_block", c_uint * 6),
        ("shared_bytes", c_uint),
        ("arguments", ctypes.POINTER(c_void_p)),
        ("unused", c_void_p * 3),
    )


class Digits:
    """A graph whose nodes each append a digit to one number, which so tells their order."""

    def __init__(self):
        self.sim = Simulator(devices=2)
        self.module = self.sim.create("cuModuleLoadData", PTX.encode())
        self.kernel = self.sim.create("cuModuleGetFunction", self.module, b"append")
        self.word = self.sim.upload(np.zeros(1, np.uint64))
        self.graph = self.sim.create("cuGraphCreate", 0)
        # One buffer for all calls, since the driver must copy the arguments.
        self.values = (c_uint64 * 2)(self.word.address)

    def node(self, digit, threads=1, kernel=None):
        self.values[1] = digit
        first = ctypes.addressof(self.values)
        pointers = (c_void_p * 2)(first, first + 8)
        return byref(Node(kernel or self.kernel, (1, 1, 1, threads, 1, 1), 0, pointers))

    def add(self, digit, *after, **options):
        node = (c_uint64 * len(after))(*after), len(after), self.node(digit, **options)
        return self.sim.create("cuGraphAddKernelNode_v2", self.graph, *node)

    def instantiate(self):
        return self.sim.create("cuGraphInstantiateWithFlags", self.graph, 0)

    def update(self, executable, node, digit, **options):
        arguments = executable, node, self.node(digit, **options)
        self.sim.call("cuGraphExecKernelNodeSetParams_v2", *arguments)

    def read(self):
        self.sim.synchronize()
        return self.sim.download(self.word)[0]


def test_only_dependencies_order_nodes():
    digits = Digits()
    first = digits.add(1)
    digits.add(4, digits.add(2, first), digits.add(3, first))
    digits.sim.call("cuGraphLaunch", digits.instantiate(), None)
    assert digits.read() == 1324


def test_an_update_reaches_only_later_launches_of_its_executable():
    digits = Digits()
    sim, node = digits.sim, digits.add(2, digits.add(1))
    executable = digits.instantiate()
    # Launches of one executable are ordered even on streams that are not.
    for digit in range(3, 6):
        sim.call("cuGraphLaunch", executable, sim.create("cuStreamCreate", NON_BLOCKING))
        digits.update(executable, node, digit)
    sim.call("cuGraphExecDestroy", executable)
    assert digits.read() == 12_13_14
    sim.call("cuGraphLaunch", digits.instantiate(), None)
    assert digits.read() == 12_13_14_12
    keys = ("launches", "graph_launches", "graph_updates", "graph_builds")
    assert [sim.counters()[key] for key in keys] == [8, 4, 3, 2]


def test_what_cuda_refuses():
    digits = Digits()
    sim, node = digits.sim, digits.add(1)
    executable = digits.instantiate()
    sim.use(1)
    elsewhere = sim.load(PTX, "append")
    sim.use(0)

    def refuses(text, call, *arguments, **options):
        with pytest.raises(Fault, match=text):
            call(*arguments, **options)

    refuses("INVALID_VALUE.*twice", digits.add, 2, node, node)
    refuses("INVALID_VALUE.*block of 1 to 1024", digits.add, 2, threads=2048)
    refuses("INVALID_VALUE.*block of 1 to 1024", digits.update, executable, node, 2, threads=0)
    refuses("INVALID_VALUE.*of device 1", digits.update, executable, node, 2, kernel=elsewhere)
    refuses("INVALID_VALUE.*when it was instantiated", digits.update, executable, digits.add(2), 3)
    first, digits.graph = digits.graph, sim.create("cuGraphCreate", 0)
    refuses("INVALID_VALUE.*another's", digits.add, 2, node)
    sim.call("cuGraphDestroy", first)
    refuses("INVALID_VALUE.*expected a node", digits.update, executable, node, 2)
    sim.call("cuGraphLaunch", executable, None)
    assert digits.read() == 1
    sim.call("cuModuleUnload", digits.module)
    refuses("expected a function", sim.call, "cuGraphLaunch", executable, None)
