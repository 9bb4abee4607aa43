"""What the models' steps ask of a GPU, by the simulator's counts."""

import pytest
from basics import ROOT
from odd_jobs import on_simulator
from runs import TRAINER, Project, mix_pairs, relative_error
from tiny_jobs import MODELS, tiny_job
from vocoder.tiny import write_clips

UPDATES = {"stargan": 4}


@pytest.fixture
def tiny(model, tmp_path, tmp_path_factory):
    with tiny_job(model, tmp_path, tmp_path_factory) as project:
        yield project.set(train_check_gpu=False)


def counted(project, simulator, **keys):
    """The figures of a job's second step, and what it said."""
    machine = simulator(values=False)
    output = on_simulator(project, machine, **keys).run()
    return machine.steps()[1], output


@pytest.mark.parametrize("model", MODELS)
def test_a_step_waits_once_an_update_and_compiles_and_warns_of_nothing(model, tiny, simulator):
    machine = simulator(values=False)
    output = on_simulator(tiny, machine, train_precision="bf16").run()
    first, second, _ = machine.steps()
    assert second["waits"] == UPDATES.get(model, 1)
    assert second["pageable_upload_bytes"] == 0
    assert first["compiled"] == second["compiled"] == []
    assert all(work["type"] == "bf16" for work in second["math"] if work["kind"] == "rnn")
    assert "Warning" not in output and "contiguous chunk" not in output


@pytest.mark.parametrize("model", ["stargan", "yukarin"])
def test_the_gradient_is_right_where_cudas_pooling_is_wrong(tiny, simulator):
    tiny.set(train_max_steps=1, train_learning_rate=0).run()
    gpu = on_simulator(tiny.twin("gpu"), simulator())
    gpu.run(FAKE_POOL_BUG="1")
    assert relative_error(gpu.first_gradient(), tiny.first_gradient()) < 1e-3


@pytest.mark.parametrize("model", ["stargan", "yukarin"])
def test_more_groups_take_no_more_kernels(tiny, simulator):
    few, many = (
        counted(tiny.twin(str(groups)), simulator, batch_global=groups * tiny.group)[0] for groups in (2, 6)
    )
    # A larger reduction may take a kernel more. One for each group and norm would double the count.
    assert many["launches"] < 1.05 * few["launches"]


@pytest.mark.parametrize("model", ["tacotron2"])
def test_dropout_masks_are_made_on_the_gpu(tiny, simulator):
    narrow, wide = (
        counted(tiny.twin(str(width)), simulator, model_prenet_dim=width, model_decoder_rnn_dim=width)[0]
        for width in (8, 64)
    )
    assert wide["upload_bytes"] == narrow["upload_bytes"]


@pytest.mark.parametrize("model", ["vocoder"])
def test_the_vocoder_generates_with_few_kernels_and_no_warning(tiny, simulator):
    """A step's figures include the samples that were made after the step before."""
    (short, _), (long, output) = (
        counted(
            tiny.twin(str(seconds)),
            simulator,
            train_precision="bf16",
            train_sample_every=1,
            data_valid=tiny.valid,
            data_sample_seconds=seconds,
        )
        for seconds in (0.05, 0.1)
    )
    more = sum(long[kind] - short[kind] for kind in ("launches", "copies"))
    assert 5 < more / (0.05 * 16000) < 13
    assert "contiguous chunk" not in output


def test_demucs_on_dns_reserves_a_third_of_what_the_reference_does(tmp_path, simulator):
    reference_gib = 13.2  # `./dev bench gpu` counts it
    mix_pairs(tmp_path / "train", count=4, seed=1, seconds=11)
    machine = simulator(values=False)
    keys = {"run.dir": tmp_path / "run", "data.train": tmp_path / "train", "data.repeat": 100}
    keys |= {"resources.ranks_per_node": 1, "batch.global": 16}
    keys |= {"train.precision": "auto", "train.check_gpu": "false"}
    words = [word for key, value in keys.items() for word in ("--set", f"{key}={value}")]
    with Project(tmp_path, tmp_path) as project:
        project.env |= machine.env
        # Ended early, since saving weights of this size would take longer than the steps.
        with project.background(TRAINER, "train", ROOT / "configs/demucs-dns-8gpu.toml", *words) as trainer:
            assert any('"step":3' in line for line in trainer.stdout)
            trainer.kill()
    assert machine.steps()[1]["peak_reserved_bytes"] < reference_gib / 3 * 2**30


@pytest.mark.parametrize("model", ["vocoder"])
def test_a_gru_takes_more_steps_than_cudnn_does_in_one_call(tiny, simulator):
    write_clips(tiny.folder / "long", [80_000] * 2)
    keys = {"data_train": tiny.folder / "long", "data_holdout": 0, "data_frames": 330, "batch_global": 1}
    assert counted(tiny, simulator, model_rnn_size=256, **keys)[0]["launches"] > 330 * 200


@pytest.mark.parametrize("causal", [True, False])
def test_an_lstm_takes_more_steps_than_cudnn_does_in_one_call(tmp_path, simulator, causal):
    mix_pairs(tmp_path / "train", count=1, seed=1, seconds=9)
    shape = {"model_depth": 1, "model_kernel_size": 2, "model_stride": 2, "model_causal": causal}
    job = {"data_segment": 8.5, "batch_global": 1, "train_max_steps": 1, "train_learning_rate": 0}
    with Project(tmp_path, tmp_path, train_check_gpu=False, **shape, **job) as on_cpu:
        on_cpu.run()
        gpu = on_simulator(on_cpu.twin("gpu"), simulator())
        gpu.run()
    wanted = {name: values for name, values in on_cpu.first_gradient().items() if "lstm.lstm" in name}
    assert relative_error(gpu.first_gradient(), wanted) < 1e-5
