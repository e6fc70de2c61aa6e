"""Runs a few lines of hand-written PTX as a kernel in the simulator."""

import re

import numpy as np
import pytest

from simulator import Fault, Simulator

# A snippet finds its thread in %t, the input in %in, the output in %out, and shared memory in
# %tile. %slot and %mine are the thread's own `stride` bytes of shared memory and of the output,
# and %from is those of the input. %first holds in thread 0, and %low in warp 0.
_KERNEL = """
.version 8.3
.target {target}
.address_size 64
.extern .shared .align 1024 .b8 tile[];
.visible .entry snippet(.param .u64 in, .param .u64 out, .param .align 64 .b8 map[128]) {{
  .reg .pred %p<4>, %first, %low;
  .reg .b16 %h<4>;
  .reg .b32 %r<16>, %d<32>, %t, %tile, %slot;
  .reg .b64 %rd<8>, %in, %out, %from, %mine, %map;
  ld.param.u64 %in, [in];
  ld.param.u64 %out, [out];
  mov.u64 %map, map;
  cvta.param.u64 %map, %map;
  mov.u32 %t, %tid.x;
  mov.u32 %tile, tile;
  mad.lo.u32 %slot, %t, {stride}, %tile;
  mov.u32 %r0, %ctaid.x;
  mad.lo.u32 %r0, %r0, {threads}, %t;
  mad.wide.u32 %from, %r0, {stride}, %in;
  mad.wide.u32 %mine, %r0, {stride}, %out;
  setp.eq.u32 %first, %t, 0;
  setp.lt.u32 %low, %t, 32;
{body}
  ret;
}}
"""
SEEDS = range(12)


class Run:
    """A finished launch. `tensor` is the box and swizzle of a tensor map of `data` in %map."""

    def __init__(
        self,
        body,
        data=None,
        *,
        threads=64,
        blocks=1,
        stride=4,
        shared=None,
        target="sm_80",
        tensor=None,
        seed=0,
    ):
        self.simulator = simulator = Simulator(int(target[3:].rstrip("a")), seed=seed)
        size = blocks * threads * stride
        data = np.arange(size // 4, dtype=np.uint32) if data is None else data
        source = simulator.upload(data, "in")
        self._out = simulator.empty(size, np.uint8, "out")
        ptx = _KERNEL.format(target=target, stride=stride, threads=threads, body=body)
        simulator.launch(
            *(simulator.load(ptx, "snippet"), blocks, threads, source, self._out),
            simulator.tensor_map(source, *tensor) if tensor else bytes(128),
            shared=threads * stride if shared is None else shared,
        )

    def output(self, dtype=np.uint32):
        return self.simulator.download(self._out).view(dtype)


def registers(prefix, count, first=0):
    return "{" + ", ".join(f"%{prefix}{first + i}" for i in range(count)) + "}"


def store(count):
    """Puts the first `count` of %d in the thread's output."""
    return "".join(f"st.global.b32 [%mine+{4 * i}], %d{i};\n" for i in range(count))


def check_twins(body, right, wrong, finding, **options):
    """`body` is clean under every seed, and gives `finding` under each once `right` is `wrong`."""
    assert body.count(right) == 1
    for seed in SEEDS:
        Run(body, seed=seed, **options)
        with pytest.raises(Fault) as fault:
            Run(body.replace(right, wrong), seed=seed, **options)
        assert re.search(finding, str(fault.value), re.DOTALL), (seed, str(fault.value))
