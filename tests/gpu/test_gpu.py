"""The CUDA path against the CPU's results. `./dev gpu` builds for it and runs it."""

import subprocess
import sys

import numpy as np
import pytest
from runs import TRAINER, mix_pairs, relative_error

pytestmark = pytest.mark.gpu

REAL_SHAPE = {
    "model_hidden": 16,
    "model_depth": 4,
    "model_resample": 4,
    "model_kernel_size": 8,
    "model_stride": 4,
}
# About 690 MiB of activations for each example.
DNS_SHAPE = REAL_SHAPE | {
    "model_hidden": 64,
    "model_depth": 5,
    "data_segment": 10.0,
    "data_stride": 10.0,
    "data_pad": True,
}
# Several ranks on one GPU pose as hosts of their own.
SHARED = {"REBATCH_SHARE_GPUS": "1", "NCCL_SOCKET_IFNAME": "lo", "NCCL_NET": "Socket"}


@pytest.fixture
def on_gpu(project):
    import torch

    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    project.set(**REAL_SHAPE, resources_device="cuda", resources_ranks_per_node=1)
    project.env |= SHARED if torch.cuda.device_count() < 3 else {}
    return project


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
    mix_pairs(on_gpu.folder / "long", count=32, seed=5, seconds=10)
    on_gpu.set(**DNS_SHAPE, data_train="long", batch_global=32, train_max_steps=4)
    roomy = on_gpu.twin(
        "roomy", resources_device="cuda", resources_ranks_per_node=1, batch_micro=2, data_train="../long"
    )
    roomy.run()
    if short_of == "the exported limit":
        print(on_gpu.run(REBATCH_GPU_MEMORY_LIMIT=str(8 << 30)))
        assert all(event["memory"] <= 8 << 30 for event in on_gpu.events("step"))
    else:
        hog = "from torch import *; x = empty(cuda.mem_get_info()[0] - (8 << 30), dtype=int8, device=0)"
        argv = [sys.executable, "-c", hog + "; print(flush=True); input()"]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as neighbour:
            assert neighbour.stdout.readline()
            print(on_gpu.run())
            neighbour.stdin.write(b"\n")
    assert on_gpu.events("resize")[0]["cause"] == "device-oom"
    assert on_gpu.causes() == [None] and on_gpu.status()["micro_batch"] < 32
    np.testing.assert_allclose(on_gpu.losses(), roomy.losses(), rtol=1e-3)


def test_nccl_ranks_agree_with_one_and_survive_a_kill(on_gpu):
    on_gpu.set(train_max_steps=60)
    alone = on_gpu.twin("alone", resources_device="cuda", resources_ranks_per_node=1)
    alone.run()
    on_gpu.set(resources_ranks_per_node=3).start()
    on_gpu.wait_for_event("checkpoint")
    on_gpu.kill(on_gpu.workers()[1])
    print(output := on_gpu.finish())
    assert "NCCL 2." in output and " over " in output
    assert on_gpu.causes() == ["killed", None]
    np.testing.assert_allclose(on_gpu.losses()[:20], alone.losses()[:20], rtol=1e-3)
    on_gpu.assert_no_process_left()
