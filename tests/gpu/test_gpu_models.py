"""Each built-in model on the GPU, against the CPU's results."""

import numpy as np
import pytest
from runs import relative_error
from tiny_jobs import MODELS, tiny_job

pytestmark = pytest.mark.gpu
ONE_GPU = {"resources_device": "cuda", "resources_ranks_per_node": 1}


@pytest.fixture(params=MODELS)
def on_cpu(request, tmp_path, tmp_path_factory):
    with tiny_job(request.param, tmp_path, tmp_path_factory) as project:
        yield project


@pytest.mark.parametrize("recompute", ["never", "always"])
def test_each_models_gradient_agrees_with_the_cpus(on_cpu, gpu_env, recompute):
    on_cpu.set(train_max_steps=1, train_learning_rate=0).run()
    gpu = on_cpu.twin("gpu", **ONE_GPU, batch_micro=2 * on_cpu.group, memory_recompute=recompute)
    gpu.run(**gpu_env())
    error = relative_error(gpu.first_gradient(), on_cpu.first_gradient())
    print(f"{on_cpu.keys['train.model']}: gradient against the CPU's: {error:.2e}")
    # Rounding alone gives under 1e-5. In the image models it also carries a few of their many values over a
    # ReLU's kink, which gave up to 3e-4 over six seeds.
    assert error < (1e-3 if on_cpu.keys["train.model"] in ("stargan-v2", "yukarin-sr") else 1e-4)


def test_each_model_trains_validates_and_samples_in_bf16(on_cpu, gpu_env):
    on_cpu.set(data_valid=on_cpu.valid, train_sample_every=2).run()
    gpu = on_cpu.twin("gpu", **ONE_GPU, train_precision="bf16")
    print(gpu.run(**gpu_env()))
    np.testing.assert_allclose(gpu.losses(), on_cpu.losses(), rtol=5e-2)
    made = [sorted(path.name for path in job.dir.glob("samples/step-3/*")) for job in (gpu, on_cpu)]
    assert made[0] == made[1] != []


def test_each_models_gradient_in_bf16_agrees_with_the_cpus_as_far_as_bf16_does(on_cpu, gpu_env):
    """The CPU's own run in bf16 shows what rounding does to this model."""
    on_cpu.set(train_max_steps=1, train_learning_rate=0).run()
    rounded, gpu = (
        on_cpu.twin("rounded", train_precision="bf16"),
        on_cpu.twin("gpu", **ONE_GPU, train_precision="bf16"),
    )
    rounded.run()
    gpu.run(**gpu_env())
    errors = [relative_error(job.first_gradient(), on_cpu.first_gradient()) for job in (gpu, rounded)]
    print(f"{on_cpu.keys['train.model']}: bf16 against fp32: GPU {errors[0]:.1e}, CPU {errors[1]:.1e}")
    assert errors[0] < 4 * errors[1]
