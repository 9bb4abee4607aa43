"""What the simulated GPU promises to the tests that rest on it: memory, figures, streams and NCCL."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from simulated_gpu import CONTEXT_MEBIBYTES

# Calls the runtime without torch, whose import takes seconds.
BARE = """
import ctypes, json, os, sys
from ctypes import byref, c_size_t, c_void_p
cuda, NOT_READY = ctypes.CDLL(None), 600

def allocate(size):
    start = c_void_p()
    return None if cuda.cudaMalloc(byref(start), c_size_t(size)) else start

def free_mebibytes():
    free, total = c_size_t(), c_size_t()
    assert cuda.cudaMemGetInfo(byref(free), byref(total)) == 0
    return free.value >> 20

def copy(to, source, stream=None):
    assert cuda.cudaMemcpyAsync(to, source, c_size_t(4), 4, stream) == 0

def read(start, stream=None):
    value = ctypes.c_int()
    copy(byref(value), start, stream)
    return value.value

def made(function):
    handle = c_void_p()
    assert function(byref(handle)) == 0
    return handle

def say(value):
    print(json.dumps(value), flush=True)

def hear():
    return json.loads(input())
"""
# Rank 0 says the communicator's id, and every rank hears it.
RANK = """
class Id(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 128)]

rank, world, name, communicator = int(sys.argv[1]), int(sys.argv[2]), Id(), c_void_p()
if rank == 0:
    cuda.ncclGetUniqueId(byref(name))
    say(list(name.bytes))
name.bytes[:] = hear()
say(cuda.ncclCommInitRank(byref(communicator), world, name, rank))
number = allocate(4)
copy(number, byref(ctypes.c_int(rank + 1)))

def all_reduce():
    assert cuda.ncclAllReduce(number, number, c_size_t(1), 2, 0, communicator, None) == 0
"""


class Script(subprocess.Popen):
    def hear(self):
        return json.loads(self.stdout.readline())

    def tell(self, value=None):
        print(json.dumps(value), file=self.stdin, flush=True)


@pytest.fixture
def start():
    started = []

    def start_script(env, *parts, arguments=()):
        argv = [sys.executable, "-c", "\n".join(map(textwrap.dedent, [BARE, *parts])), *map(str, arguments)]
        env = os.environ | {"OMP_NUM_THREADS": "1"} | env
        started.append(Script(argv, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start_script
    for script in started:
        script.kill()
        script.communicate()


def start_ranks(start, env, gpus, code):
    """Returns the ranks, and what NCCL's start answered each."""
    ranks = [
        start(env | {"CUDA_VISIBLE_DEVICES": str(gpu)}, RANK, code, arguments=[rank, len(gpus)])
        for rank, gpu in enumerate(gpus)
    ]
    name = ranks[0].hear()
    for rank in ranks:
        rank.tell(name)
    return ranks, [rank.hear() for rank in ranks]


def test_a_gpus_memory_is_shared_and_comes_back_at_a_kill(simulator, start):
    machine = simulator(gpus=2, mebibytes=2000)
    holder = start(machine.env | {"CUDA_VISIBLE_DEVICES": "1"}, "say(bool(allocate(600 << 20))); hear()")
    assert holder.hear()
    assert machine.held() == {"GPU-1": {holder.pid: CONTEXT_MEBIBYTES + 600}}
    asking = """
        nvml, gpu, memory = ctypes.CDLL("libnvidia-ml.so.1"), c_void_p(), (ctypes.c_uint64 * 5)(0x02000028)
        assert nvml.nvmlInit_v2() == nvml.nvmlDeviceGetHandleByUUID(b"GPU-1", byref(gpu)) == 0
        while True:
            free = free_mebibytes()
            assert nvml.nvmlDeviceGetMemoryInfo_v2(gpu, memory) == 0
            say([free, memory[3] >> 20, bool(allocate(400 << 20))])
            hear()
    """
    other = start(machine.env | {"CUDA_VISIBLE_DEVICES": "GPU-1,0"}, asking)
    assert other.hear() == [360, 360, False]
    holder.kill()
    os.waitid(os.P_PID, holder.pid, os.WEXITED | os.WNOWAIT)  # its pid stays
    other.tell()
    assert other.hear() == [1480, 1480, True]


@pytest.mark.parametrize(("visible", "count"), [("2,0", 2), ("", 0), ("1,3,2", 1), ("GPU-2", 1), ("-1", 0)])
def test_visible_devices(simulator, start, visible, count):
    counting = "count = ctypes.c_int(); cuda.cudaGetDeviceCount(byref(count)); say(count.value)"
    assert start(simulator(gpus=3).env | {"CUDA_VISIBLE_DEVICES": visible}, counting).hear() == count


def test_new_memory_is_nan_and_the_host_cannot_read_it(simulator, start):
    script = start(simulator().env, "start = allocate(4); say(read(start)); ctypes.string_at(start, 1)")
    assert script.hear() == -1 and script.wait() == -signal.SIGSEGV


def test_sixteen_ranks_sum_through_memory_that_has_no_name(simulator, start):
    env = simulator(gpus=16).env
    ranks, answers = start_ranks(
        start, env, range(16), "all_reduce(); all_reduce(); say(read(number)); hear()"
    )
    assert answers == [0] * 16 and [rank.hear() for rank in ranks] == [16 * 136] * 16
    shared = [
        line for line in Path(f"/proc/{ranks[5].pid}/maps").read_text().splitlines() if " rw-s " in line
    ]
    assert len(shared) == 1 and "/memfd:" in shared[0]


def test_two_ranks_on_one_gpu_are_refused(simulator, start):
    invalid_usage = 5
    assert start_ranks(start, simulator(gpus=2).env, [1, 1], "")[1] == [invalid_usage] * 2


@pytest.mark.parametrize(("sockets", "error"), [("0", 0), ("1", 6)])
def test_a_dead_peer_holds_up_only_what_comes_behind_it(simulator, start, sockets, error):
    code = """
        import time
        hear()
        before, behind, state = made(cuda.cudaEventCreate), made(cuda.cudaEventCreate), ctypes.c_int()
        free, held, other = made(cuda.cudaStreamCreate), made(cuda.cudaStreamCreate), allocate(4)
        copy(other, byref(ctypes.c_int(7)))
        cuda.cudaEventRecord(before, None)
        all_reduce()
        copy(other, byref(ctypes.c_int(8)))
        cuda.cudaEventRecord(behind, None)
        cuda.cudaStreamWaitEvent(free, before, 0)
        cuda.cudaStreamWaitEvent(held, behind, 0)
        began = time.process_time()
        time.sleep(1)
        cuda.ncclCommGetAsyncError(communicator, byref(state))
        assert time.process_time() - began < 0.1
        say([state.value, cuda.cudaStreamQuery(held) == NOT_READY, read(other, free)])
        cuda.ncclCommAbort(communicator)
        say(read(other, held))
    """
    (survivor, peer), _ = start_ranks(
        start, simulator(gpus=2).env | {"FAKE_NCCL_SOCKETS": sockets}, [0, 1], code
    )
    peer.kill()
    survivor.tell()
    assert survivor.hear() == [error, True, 7]
    assert survivor.hear() == 8


@pytest.mark.parametrize("model", [False, True])
def test_a_steps_figures(simulator, start, model):
    code = """
        import torch
        x, flags = torch.empty(8192, 8192, device="cuda"), torch.arange(16.0)
        for step in range(2):
            with torch.cuda.nvtx.range("step"), torch.cuda.nvtx.range("inner"):
                torch.mm(x, x, out=torch.empty_like(x))
                there = flags.to("cuda", non_blocking=True)
                back, address = there.tolist(), there.data_ptr()
                del there
                reused = torch.empty(16, device="cuda")
                assert reused.data_ptr() == address and reused.sinc_().tolist() == [0] * 16
                del reused
        say(back)
    """
    machine = simulator(gpus=2, values=False, model=model)
    assert start(machine.env, code).hear() == list(range(16))
    first, second = machine.steps()
    assert len(first["compiled"]) == 1 and "sinc" in first["compiled"][0]
    counts = {
        "step": 2,
        "gpus": ["GPU-0"],
        "launches": 2,
        "copies": 3,
        "waits": 2,
        "pageable_upload_bytes": 64,
    }
    assert second == second | counts | {"compiled": []}
    assert second["math"] == [{"kind": "product", "type": "fp32", "unit": "fma", "calls": 1}]
    assert 512 << 20 < second["peak_reserved_bytes"] < 600 << 20 and 0 < second["host_seconds"] < 0.1
    assert ("operators" in second) == model
    if model:
        assert second["operators"][0]["name"] == "mm [fma]"
        assert second["modelled_seconds"] == pytest.approx(2 * 8192**3 / 47e12, abs=1e-4)


@pytest.mark.parametrize("expandable", [False, True])
def test_only_expandable_segments_join_the_gaps_between_tensors(simulator, start, expandable):
    code = """
        import torch
        def block(mebibytes):
            return torch.empty(mebibytes << 20, dtype=torch.int8, device="cuda")
        block(400)
        blocks = [block(100) for _ in range(4)]
        blocks[3][-3:] = 5
        del blocks[2], blocks[0]
        try:
            block(200)[-1] = 1
        except torch.OutOfMemoryError as error:
            say(str(error))
        else:
            say(blocks[1][-3:].sum().item())
    """
    env = simulator(mebibytes=CONTEXT_MEBIBYTES + 480).env
    answer = start(env | {"PYTORCH_ALLOC_CONF": f"expandable_segments:{expandable}"}, code).hear()
    assert answer == 15 if expandable else "this process has 920.00 MiB memory in use" in answer


def test_without_values_ranks_still_agree_to_shrink(simulator, project):
    machine = simulator(gpus=2, mebibytes=2000, values=False)
    project.set(model_hidden=16, model_depth=4, model_resample=4, model_kernel_size=8, model_stride=4)
    project.set(data_segment=10.0, data_stride=10.0, data_pad=True, batch_global=48, train_max_steps=2)
    project.set(resources_device="cuda", resources_ranks_per_node=2, train_check_gpu=False).run(**machine.env)
    assert project.events("resize")[0]["cause"] == "device-oom"
    assert project.causes() == [None] and 1 < project.status()["micro_batch"] < 24
    ends = sorted((step["rank"], step["step"], *step["gpus"]) for step in machine.steps())
    assert ends == [(0, 1, "GPU-0"), (0, 2, "GPU-0"), (1, 1, "GPU-1"), (1, 2, "GPU-1")]


def test_faults_in_backward(simulator, start, tmp_path):
    code = """
        import torch
        def gradient(layout=torch.contiguous_format):
            x = torch.ones(1, 2, 2, 2, device="cuda").contiguous(memory_format=layout).requires_grad_()
            y = torch.nn.functional.avg_pool2d(x, 2, 1, 1, divisor_override=1)
            try:
                return torch.autograd.grad(y, x, torch.ones_like(y))[0][0, 0].flatten().tolist()
            except RuntimeError as error:
                return str(error)
        say([gradient(), gradient(), gradient(torch.channels_last)])
        open(os.environ["FAKE_STICKY"], "w")
        say(gradient())
        say(cuda.cudaDeviceSynchronize())
    """
    faults = {"FAKE_REFUSE": "1", "FAKE_POOL_BUG": "1", "FAKE_STICKY": str(tmp_path / "sticky")}
    script = start(simulator().env | faults, code)
    refused, right, wrong = script.hear()
    assert "out of memory" in refused and right == [4, 4, 4, 4] and wrong == [1, 2, 2, 4]
    assert "illegal memory access" in script.hear() and script.hear() == 700


@pytest.mark.gpu
def test_ddp_on_two_gpus_trains_as_one_cpu_does(gpu_env, start, tmp_path):
    code = """
        import copy as copying, torch, torch.distributed as dist
        rank = int(sys.argv[1])
        torch.cuda.set_device(rank % torch.cuda.device_count())
        dist.init_process_group("nccl", init_method=f"file://{sys.argv[2]}", rank=rank, world_size=2)
        torch.manual_seed(0)
        alone = torch.nn.Sequential(torch.nn.Linear(8, 300), torch.nn.Tanh(), torch.nn.Linear(300, 300))
        batches, shared = torch.randn(3, 2, 4, 8), copying.deepcopy(alone).cuda()
        shared[0].bias.data += rank  # DDP starts from rank 0's
        shared = torch.nn.parallel.DistributedDataParallel(shared, bucket_cap_mb=0.001)
        for model, inputs in ((alone, batches), (shared, batches[:, rank].cuda())):
            optimiser = torch.optim.SGD(model.parameters(), lr=1)
            for batch in inputs:
                optimiser.zero_grad()
                model(batch).square().mean().backward()
                optimiser.step()
        torch.testing.assert_close([weight.cpu() for weight in shared.parameters()], list(alone.parameters()))

        names, part = [None, None], torch.empty(2, dtype=torch.bfloat16, device="cuda")
        dist.all_gather_object(names, f"rank {rank}")
        dist.reduce_scatter_tensor(part, torch.arange(4).to(part) * (rank + 1), dist.ReduceOp.AVG)
        dist.barrier()
        dist.destroy_process_group()
        say([names, part.tolist()])
    """
    env = gpu_env(2)
    ranks = [
        start(env | {"NCCL_HOSTID": str(rank)}, code, arguments=[rank, tmp_path / "store"]) for rank in (0, 1)
    ]
    assert [rank.hear() for rank in ranks] == [[["rank 0", "rank 1"], part] for part in ([0, 1.5], [3, 4.5])]
    assert [rank.wait() for rank in ranks] == [0, 0]
