"""The CUDA path against the CPU's results. The GPU is simulated, unless `./dev gpu` runs this."""

import os
import subprocess
import sys

import numpy as np
import pytest
from runs import TRAINER, relative_error

pytestmark = pytest.mark.gpu

REAL_SHAPE = {
    "model_hidden": 16,
    "model_depth": 4,
    "model_resample": 4,
    "model_kernel_size": 8,
    "model_stride": 4,
}
ONE_GPU = {"resources_device": "cuda", "resources_ranks_per_node": 1}
NEIGHBOUR = """
import sys, torch
held = torch.empty(torch.cuda.mem_get_info()[0] - int(sys.argv[1]), dtype=torch.int8, device="cuda")
print(flush=True)
input()
"""


@pytest.fixture
def on_gpu(project, gpu_env):
    project.env |= gpu_env()
    return project.set(**REAL_SHAPE, **ONE_GPU)


@pytest.mark.parametrize("causal", [True, False])
def test_a_gradient_agrees_with_the_cpus(on_gpu, causal):
    on_gpu.set(train_max_steps=1, loss_stft=True, loss_distance="l2", model_causal=causal, batch_micro=5)
    cpu = on_gpu.twin("cpu")
    cpu.run()
    print(on_gpu.run())
    error = relative_error(on_gpu.first_gradient(), cpu.first_gradient())
    print(f"gradient against the CPU's: {error:.2e}")
    assert error < 1e-4


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 3e-2)])
def test_twenty_steps_validation_and_inference_agree_with_the_cpus(on_gpu, pairs, precision, tolerance):
    on_gpu.set(train_max_steps=20, data_valid=pairs / "valid")
    cpu = on_gpu.twin("cpu")
    cpu.run()
    on_gpu.set(train_precision=precision).run("--set", "train.max_steps=7")
    on_gpu.run()
    np.testing.assert_allclose(on_gpu.losses(), cpu.losses(), rtol=tolerance)
    assert on_gpu.status()["best_valid_loss"] == pytest.approx(cpu.status()["best_valid_loss"], rel=tolerance)

    heard = []
    for device in ("cuda", "cpu"):
        noisy = pairs / "valid/noisy/noisy_fileid_0.wav"
        result = on_gpu.call(TRAINER, "infer", on_gpu.dir, noisy, f"{device}.wav", "--device", device)
        assert result.returncode == 0, result.stderr
        heard.append(np.frombuffer((on_gpu.folder / f"{device}.wav").read_bytes()[44:], "<i2").astype(int))
    assert np.abs(heard[0] - heard[1]).max() <= 33


@pytest.mark.parametrize("short_of", ["the exported limit", "the GPU"])
def test_a_real_cuda_oom_costs_only_the_micro_batch(on_gpu, short_of):
    """Memory is cut to a little more than four examples at once were seen to need, and the batch has 48."""
    on_gpu.set(data_segment=0.98, batch_global=48, train_max_steps=2)
    roomy = on_gpu.twin("roomy", **ONE_GPU, batch_micro=4)
    roomy.env = on_gpu.env
    roomy.run()
    room = max(event["memory"] for event in roomy.events("step")) + (64 << 20)
    if short_of == "the exported limit":
        print(on_gpu.run(REBATCH_GPU_MEMORY_LIMIT=str(room)))
        assert all(event["memory"] <= room for event in on_gpu.events("step"))
    else:
        argv, pipe = [sys.executable, "-c", NEIGHBOUR, str(room)], subprocess.PIPE
        with subprocess.Popen(argv, env=os.environ | on_gpu.env, stdin=pipe, stdout=pipe) as neighbour:
            assert neighbour.stdout.readline()
            print(on_gpu.run())
            neighbour.stdin.write(b"\n")
    assert on_gpu.events("resize")[0]["cause"] == "device-oom"
    assert on_gpu.causes() == [None] and on_gpu.status()["micro_batch"] < 48
    np.testing.assert_allclose(on_gpu.losses(), roomy.losses(), rtol=1e-3)


def test_nccl_ranks_agree_with_one_and_survive_a_kill(project, gpu_env):
    env = gpu_env(3)
    on_gpu = project.set(**ONE_GPU, train_max_steps=60)
    alone = on_gpu.twin("alone", **ONE_GPU)
    alone.run(**env)
    on_gpu.set(resources_ranks_per_node=3).start(**env)
    on_gpu.wait_for_event("checkpoint")
    on_gpu.kill(on_gpu.workers()[1])
    print(output := on_gpu.finish())
    assert "NCCL 2." in output and " over " in output
    assert on_gpu.causes() == ["killed", None]
    np.testing.assert_allclose(on_gpu.losses()[:20], alone.losses()[:20], rtol=1e-3)
    on_gpu.assert_no_process_left()
