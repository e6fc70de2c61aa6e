"""The simulator's driver API: what it refuses, how it orders work, and what it counts."""

import ctypes
import multiprocessing
import re
import threading
from contextlib import contextmanager

import numpy as np
import pytest

from simulator import SHIM_FOLDER, Fault, Simulator

# Waits for a flag unless its address is 0, then copies a word for each thread. A time-out of 0
# is none; after another, it stores the time that has passed.
PTX = """
.version 8.0
.target sm_80
.address_size 64
.visible .entry copy(.param .u64 to, .param .u64 from, .param .u64 flag, .param .u64 timeout) {
  .reg .pred %p<3>;
  .reg .b32 %r<2>;
  .reg .b64 %rd<7>;
  ld.param.u64 %rd0, [to];
  ld.param.u64 %rd1, [from];
  ld.param.u64 %rd2, [flag];
  ld.param.u64 %rd3, [timeout];
  mov.u64 %rd4, %globaltimer;
  setp.eq.u64 %p0, %rd2, 0;
  @%p0 bra READY;
POLL:
  ld.acquire.sys.global.u32 %r0, [%rd2];
  setp.ne.u32 %p0, %r0, 0;
  @%p0 bra READY;
  nanosleep.u32 100;
  mov.u64 %rd5, %globaltimer;
  sub.s64 %rd5, %rd5, %rd4;
  setp.lt.u64 %p1, %rd5, %rd3;
  setp.eq.u64 %p2, %rd3, 0;
  or.pred %p1, %p1, %p2;
  @%p1 bra POLL;
  st.global.u64 [%rd0], %rd5;
  ret;
READY:
  mov.u32 %r0, %tid.x;
  mul.wide.u32 %rd6, %r0, 4;
  add.s64 %rd0, %rd0, %rd6;
  add.s64 %rd1, %rd1, %rd6;
  ld.global.u32 %r1, [%rd1];
  st.global.u32 [%rd0], %r1;
  ret;
}
"""
WORDS = np.arange(1, 33, dtype=np.uint32)
NONE = np.uint64(0)


@contextmanager
def refused(code, text=""):
    with pytest.raises(Fault, match=f"{code}: .*{text}"):
        yield


def make_stream(sim, blocking=False):
    return sim.create("cuStreamCreate", 0 if blocking else 1)


def order(sim, first, then):
    event = sim.create("cuEventCreate", 2)
    sim.call("cuEventRecord", event, first)
    sim.call("cuStreamWaitEvent", then, event, 0)


def copy(sim, to, source, flag=NONE, stream=None):
    sim.enqueue(sim.load(PTX, "copy"), 1, 32, to, source, flag, NONE, stream=stream)


def test_handles_belong_to_their_context():
    sim = Simulator(devices=2)
    kernel, stream = sim.load(PTX, "copy"), make_stream(sim)
    event = sim.create("cuEventCreate", 0)
    sim.use(1)
    with refused("INVALID_HANDLE", "devices 0 and 1"):
        sim.enqueue(kernel, 1, 32, *[NONE] * 4)
    with refused("INVALID_HANDLE", "devices 1 and 0"):
        copy(sim, NONE, NONE, stream=stream)
    with refused("INVALID_HANDLE", "event"):
        sim.call("cuEventRecord", event, None)
    sim.call("cuDevicePrimaryCtxRelease_v2", 0)
    with refused("INVALID_HANDLE", "destroyed"):
        sim.call("cuStreamQuery", stream)
    sim.call("cuCtxSetCurrent", None)
    with refused("INVALID_CONTEXT"):
        sim.empty(1, np.uint8)


def test_only_ptx_loads():
    sim = Simulator()
    with refused("NO_BINARY_FOR_GPU"):
        sim.create("cuModuleLoadData", b"\x7fELF\2\1\1")
    with refused("INVALID_PTX", "sm_90"):
        sim.load(PTX.replace("sm_80", "sm_90"), "copy")
    with refused("NOT_FOUND", "paste"):
        sim.load(PTX, "paste")


@pytest.mark.parametrize(("capability", "kibibytes"), [(80, 163), (89, 99), (90, 227)])
def test_launches_keep_to_the_chip(capability, kibibytes):
    sim = Simulator(capability)
    kernel = sim.load(PTX, "copy")
    arguments = (sim.empty(32, np.uint32), sim.upload(WORDS), NONE, NONE)
    for grid, block in [(0, 32), ((1, 65536), 32), (1, (32, 33)), (1, (1, 1, 65))]:
        with refused("INVALID_VALUE"):
            sim.enqueue(kernel, grid, block, *arguments)
    with refused("INVALID_VALUE", "opt in"):
        sim.enqueue(kernel, 1, 32, *arguments, shared=48 * 1024 + 1)
    with refused("INVALID_VALUE", "shared"):
        sim.launch(kernel, 1, 32, *arguments, shared=kibibytes * 1024 + 1)
    sim.launch(kernel, 1, 32, *arguments, shared=kibibytes * 1024)
    assert (sim.download(arguments[0]) == WORDS).all()


@pytest.mark.parametrize(
    ("shape", "box", "swizzle", "text"),
    [
        ((8, 24), (8, 16), 0, "stride"),
        ((8, 512), (8, 272), 0, "box of 1 to 256"),
        ((8, 64), (0, 16), 0, "box of 1 to 256"),
        ((8, 64), (8, 24), 0, "multiple of 16"),
        ((8, 128), (8, 128), 64, "swizzle"),
        ((1, 1, 1, 1, 1, 16), (1, 1, 1, 1, 1, 16), 0, "rank"),
    ],
)
def test_bad_tensor_maps(shape, box, swizzle, text):
    sim = Simulator(90)
    with refused("INVALID_VALUE", text):
        sim.tensor_map(sim.empty(shape, np.uint8), box, swizzle)


def test_bad_settings(monkeypatch):
    monkeypatch.setenv("DIECAST_SIM_DEVICES", "many")
    with refused("reset", "DIECAST_SIM_DEVICES.*'many'"):
        Simulator()
    monkeypatch.setenv("DIECAST_SIM_DEVICES", "0")
    with refused("NO_DEVICE"):
        Simulator()


def test_memory_has_its_exact_size_and_its_states():
    sim = Simulator()
    first, second = sim.empty(33, np.uint32), sim.empty(33, np.uint32, "second")
    with refused("INVALID_VALUE", "132 bytes"):
        sim.call("cuMemsetD8_v2", first, 0, 133)
    sim.call("cuMemsetD32_v2", first, 7, 32)
    sim.call("cuMemcpyDtoD_v2", second, first, 132)
    with refused("LAUNCH_FAILED", "byte 128 of second.*uninitialised"):
        sim.download(second)
    sim.call("cuMemFree_v2", first)
    with refused("INVALID_VALUE"):
        sim.call("cuMemFree_v2", first)


def test_peer_access_is_enabled_one_way_and_counted(monkeypatch):
    sim = Simulator(devices=2)
    remote = sim.upload(WORDS, 'the "remote"')
    sim.call("cuCtxEnablePeerAccess", sim.contexts[1], 0)
    sim.use(1)
    local = sim.empty(32, np.uint32, "local")
    copy(sim, local, remote)
    with refused("CUDA_ERROR_.*", "peer access"):
        sim.synchronize()

    sim.clear_counters()
    sim.call("cuCtxEnablePeerAccess", sim.contexts[0], 0)
    copy(sim, local, remote)
    sim.call("cuMemcpyPeer", remote, sim.contexts[0], local, sim.contexts[1], 12)
    assert (sim.download(local) == WORDS).all()
    counters = sim.counters()
    assert counters["kernels"]["copy"]["launches"] == 1
    assert counters["instructions"] == 14
    assert counters["links"] == [
        {"from": 0, "to": 1, "bytes": 128},
        {"from": 1, "to": 0, "bytes": 12},
    ]
    assert counters["memory"] == [
        {"device": 0, "name": 'the "remote"', "size": 128, "read": 128, "written": 0},
        {"device": 1, "name": "local", "size": 128, "read": 0, "written": 128},
    ]

    monkeypatch.setenv("DIECAST_SIM_PEER_ACCESS", "0")
    sim = Simulator(devices=2)
    with refused("PEER_ACCESS_UNSUPPORTED"):
        sim.call("cuCtxEnablePeerAccess", sim.contexts[1], 0)


def test_a_pageable_upload_is_ordered_with_blocking_streams_only():
    def upload_and_read(blocking):
        sim = Simulator()
        source, result = sim.upload(0 * WORDS, "source"), sim.empty(32, np.uint32)
        host, stream = WORDS.copy(), make_stream(sim, blocking)
        sim.call("cuMemcpyHtoD_v2", source, host, host.nbytes)
        host[:] = 0
        copy(sim, result, source, stream=stream)
        sim.synchronize()
        return sim.download(result)

    assert (upload_and_read(blocking=True) == WORDS).all()
    with refused("LAUNCH_FAILED", "source"):
        upload_and_read(blocking=False)


def stage_twice(sim, wait_for_flag=True, wait_for_reader=True):
    """Streams two arrays through one buffer, as a staged gather does."""
    staging, copies, kernels = sim.upload(0 * WORDS, "staging"), make_stream(sim), make_stream(sim)
    rounds = [(sim.upload(i * WORDS), sim.upload(NONE), sim.upload(0 * WORDS)) for i in (1, 2)]
    for source, flag, result in rounds:
        sim.call("cuMemcpyDtoDAsync_v2", staging, source, 128, copies)
        sim.call("cuStreamWriteValue32_v2", copies, flag, 1, 0)
        copy(sim, result, staging, flag if wait_for_flag else NONE, kernels)
        if wait_for_reader:
            order(sim, kernels, copies)
    sim.call("cuStreamSynchronize", kernels)
    return np.array([sim.download(result) for _, _, result in rounds])


@pytest.mark.parametrize("seed", range(6))
def test_staging_is_right_under_any_seed(seed):
    assert (stage_twice(Simulator(seed=seed)) == [WORDS, 2 * WORDS]).all()


def test_an_order_that_only_a_flag_gives_may_be_ignored(monkeypatch):
    monkeypatch.setenv("DIECAST_SIM_SERIAL", "1")
    with refused("LAUNCH_FAILED", "deadlock"):
        stage_twice(Simulator())


@pytest.mark.parametrize("mistake", ["wait_for_flag", "wait_for_reader"])
def test_a_staging_mistake_is_told_once(mistake):
    sim = Simulator()
    with refused("LAUNCH_FAILED", "staging"):
        stage_twice(sim, **{mistake: False})
    assert (sim.download(sim.upload(WORDS)) == WORDS).all()


def test_copies_race_only_across_streams():
    sim = Simulator()
    a, b, c = (sim.upload(i * WORDS) for i in (1, 2, 3))
    first, second = make_stream(sim), make_stream(sim)
    for to, source in [(c, a), (a, b), (b, c)]:
        sim.call("cuMemcpyDtoDAsync_v2", to, source, 128, first)
    sim.synchronize()
    assert (np.array([sim.download(a), sim.download(b)]) == [2 * WORDS, WORDS]).all()
    sim.call("cuMemcpyDtoDAsync_v2", b, a, 128, first)
    sim.call("cuMemcpyDtoDAsync_v2", a, c, 128, second)
    with refused("LAUNCH_FAILED", "in flight"):
        sim.synchronize()


def test_a_wait_ends_by_its_time_out_or_as_a_deadlock():
    sim = Simulator()
    waited, flag, minute = sim.empty(1, np.uint64), sim.upload(NONE), np.uint64(60e9)
    sim.launch(sim.load(PTX, "copy"), 1, 1, waited, NONE, flag, minute)
    assert minute <= sim.download(waited)[0] < 3 * minute
    copy(sim, waited, NONE, flag)
    with refused("LAUNCH_FAILED", "deadlock.*copy"):
        sim.synchronize()


def by_value(data):
    class Blob(ctypes.Structure):
        _fields_ = (("bytes", ctypes.c_char * len(data)),)

    return Blob.from_buffer_copy(data)


def in_processes(*bodies):
    """Runs each function in a process of its own, with an end of one pipe, and gives statuses."""
    fork = multiprocessing.get_context("fork")
    processes = [
        fork.Process(target=body, args=(end,))
        for body, end in zip(bodies, fork.Pipe(), strict=False)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
        process.kill()
    return [process.exitcode for process in processes]


# Python and, once another test has used it, JAX warn of every fork. No child here uses JAX.
forks = pytest.mark.filterwarnings(
    "ignore:.*fork:DeprecationWarning", "ignore:os.fork.*JAX:RuntimeWarning"
)


@forks
def test_ipc_shares_bytes_and_their_states():
    def owner(pipe):
        sim = Simulator(devices=2)
        shard, handle = sim.empty(33, np.uint32), np.zeros(64, np.uint8)
        sim.call("cuIpcGetMemHandle", handle, shard)
        with refused("INVALID_CONTEXT", "this process"):
            sim.create("cuIpcOpenMemHandle_v2", by_value(handle), 1)
        sim.call("cuMemcpyHtoD_v2", shard, WORDS, 128)
        sim.synchronize()
        pipe.send(handle)
        pipe.recv()

    def reader(pipe):
        sim = Simulator(devices=2)
        sim.use(1)
        shard = sim.create("cuIpcOpenMemHandle_v2", by_value(pipe.recv()), 1)
        result = sim.empty(32, np.uint32)
        copy(sim, result, np.uint64(shard))
        assert (sim.download(result) == WORDS).all()
        assert sim.counters()["links"] == [{"from": 0, "to": 1, "bytes": 128}]
        copy(sim, result, np.uint64(shard + 4))
        with refused("LAUNCH_FAILED", "uninitialised"):
            sim.synchronize()
        sim.call("cuIpcCloseMemHandle", shard)
        pipe.send(None)

    assert in_processes(owner, reader) == [0, 0]


@forks
def test_all_gather_and_a_rank_that_stays_away():
    def work(rank, pipe):
        sim, name = Simulator(devices=2), np.zeros(128, np.uint8)
        sim.use(rank)
        if rank == 0:
            sim.call("ncclGetUniqueId", name)
            pipe.send(name)
        name = by_value(pipe.recv() if rank else name)
        ranks, stream = sim.create("ncclCommInitRank", 2, name, rank), make_stream(sim)
        rounds = [(sim.upload(WORDS * i + rank), sim.empty((2, 32), np.uint32)) for i in (1, 2, 3)]
        for part, whole in rounds:
            sim.call("ncclAllGather", part, whole, 128, 1, ranks, stream)
        sim.synchronize()
        for i, (_, whole) in enumerate(rounds, 1):
            assert (sim.download(whole) == [WORDS * i, WORDS * i + 1]).all()
        assert sim.counters()["links"] == [{"from": 1 - rank, "to": rank, "bytes": 384}]
        # An abort would drop what the other has yet to receive.
        pipe.send(None)
        pipe.recv()
        if rank == 0:
            sim.call("ncclAllGather", *rounds[0], 128, 1, ranks, stream)
            with refused("NOT_READY"):
                sim.call("cuStreamQuery", stream)
            threading.Timer(0.05, sim.call, ("ncclCommAbort", ranks)).start()
            sim.call("cuStreamSynchronize", stream)
        else:
            sim.call("ncclCommDestroy", ranks)

    assert in_processes(lambda pipe: work(0, pipe), lambda pipe: work(1, pipe)) == [0, 0]


@forks
def test_reductions_in_a_group():
    fp16, fp32, total, average = 6, 7, 0, 4

    def work(rank, pipe):
        sim, name = Simulator(devices=2), np.zeros(128, np.uint8)
        sim.use(rank)
        if rank == 0:
            sim.call("ncclGetUniqueId", name)
            pipe.send(name)
        name = by_value(pipe.recv() if rank else name)
        ranks, stream = sim.create("ncclCommInitRank", 2, name, rank), make_stream(sim)
        terms = sim.upload(np.float32([1, 2, 3, 4]) * 10**rank)
        large = sim.upload(np.float16([40000, 2048 if rank else 1]))
        part, at_root = sim.empty(2, np.float32), sim.upload(np.zeros(4, np.float32))
        sums, means = sim.empty(2, np.float16), sim.empty(2, np.float16)
        sim.call("ncclGroupStart")
        sim.call("ncclReduceScatter", terms, part, 2, fp32, total, ranks, stream)
        sim.call("ncclReduce", terms, at_root, 4, fp32, total, 1, ranks, stream)
        sim.call("ncclAllReduce", large, sums, 2, fp16, total, ranks, stream)
        sim.call("ncclAllReduce", large, means, 2, fp16, average, ranks, stream)
        # Nothing has reached the stream yet.
        sim.call("cuStreamQuery", stream)
        sim.call("ncclGroupEnd")
        sim.synchronize()
        assert sim.download(part).tolist() == [[11, 22], [33, 44]][rank]
        assert sim.download(at_root).tolist() == [[0] * 4, [11, 22, 33, 44]][rank]
        assert sim.download(sums).tolist() == [np.inf, 2048]
        assert sim.download(means).tolist() == [40000, 1024]

        unwritten = terms if rank else sim.empty(4, np.float32)
        sim.call("ncclReduceScatter", unwritten, part, 2, fp32, total, ranks, stream)
        sim.synchronize()
        with refused("CUDA_ERROR_.*", "uninitialised"):
            sim.download(part)
        sim.call("ncclAllReduce", terms, at_root, 3 + rank, fp32, total, ranks, stream)
        with refused("CUDA_ERROR_.*", "expected every rank to make an all-reduce"):
            sim.synchronize()

    assert in_processes(lambda pipe: work(0, pipe), lambda pipe: work(1, pipe)) == [0, 0]


@forks
@pytest.mark.parametrize(
    "settings",
    [
        {"PLANT_IGNORE": "cuStreamWaitEvent"},
        {"PLANT_FROM": re.escape("%p0, %r0, 0"), "PLANT_TO": "%p0, %r0, 9", "PLANT_KERNEL": "^co"},
    ],
)
def test_the_shim_plants_faults(settings, monkeypatch):
    def work(_):
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        with refused("LAUNCH_FAILED", "staging"):
            stage_twice(Simulator(library=SHIM_FOLDER / "libDiecastSimulator.so"))

    assert in_processes(work) == [0]
