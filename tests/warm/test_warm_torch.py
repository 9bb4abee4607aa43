"""Warm restarts of real PyTorch scripts."""

import pytest
from calls import Workplace


@pytest.fixture
def place(tmp_path):
    with Workplace(tmp_path) as made:
        made.env["REBATCH_WARM"] = "explain"
        yield made
        made.assert_no_process_left()


TRAINS = """
    import os, random, sys
    os.environ["MKL_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "3"
    os.environ["MKL_DYNAMIC"] = "FALSE"
    import numpy.random
    import torch
    import torch.distributed as dist
    import tools

    class Squares(torch.utils.data.Dataset):
        def __len__(self):
            return 4
        def __getitem__(self, index):
            return torch.full([4], float(index * index + tools.RANK))

    if __name__ == "__main__":
        device, world = sys.argv[1], int(os.environ["WORLD_SIZE"])
        draws = [random.random(), numpy.random.rand(), torch.rand(1, dtype=float, device=device).item()]
        dist.init_process_group("nccl" if device == "cuda" else "gloo")
        torch.manual_seed(0)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1).to(device))
        optimizer = torch.optim.Adam(model.parameters())
        method = "spawn" if tools.ATTEMPT == 2 and tools.RANK == 0 else "fork"
        for batch in torch.utils.data.DataLoader(Squares(), 2, num_workers=1, multiprocessing_context=method):
            model(batch.to(device)).square().mean().backward()
            optimizer.step()
        square = numpy.ones((300, 300))
        tools.report(draws=draws, threads=torch.get_num_threads(), product=(square @ square).sum(),
                     weights=model.module.weight.tolist())
        tools.await_reports(world * (tools.ATTEMPT + 1))
        if tools.RANK == 0:
            tools.die_before(2)
        dist.barrier()
        dist.destroy_process_group()
"""


def train_with_two_restarts(place, device, ranks):
    place.write("train.py", TRAINS)
    result = place.run(f"--nproc-per-node={ranks}", "--max-restarts=2", "train.py", device)
    assert result.stderr.count("warm start with numpy, torch, torch._dynamo") == 2 * ranks, result.stderr
    reports = place.reports()
    assert len({draw for report in reports for draw in report["draws"]}) == 3 * 3 * ranks
    for report in reports:
        assert (report["threads"], report["product"]) == (3, 300**3)
        assert report["weights"] == reports[0]["weights"]


def test_data_parallel_training_restarts_warm(place):
    train_with_two_restarts(place, "cpu", ranks=2)


@pytest.mark.gpu
def test_training_with_cuda_restarts_warm(place, gpu_env):
    place.env |= gpu_env()
    train_with_two_restarts(place, "cuda", ranks=1)


def test_the_compiler_reads_what_the_script_sets_after_importing_torch(place):
    script = """
        import os, torch, tools
        os.environ["TORCHDYNAMO_VERBOSE"] = "1"
        torch.optim.SGD([torch.ones(1)])
        tools.report(verbose=torch._dynamo.config.verbose)
        tools.die_before(1)
    """
    place.write("train.py", script)
    assert "warm start with torch\n" in place.run("--max-restarts=1", "train.py").stderr
    assert [report["verbose"] for report in place.reports()] == [True, True]


@pytest.mark.slow
def test_lightning_and_the_trainer_restart_warm(place):
    place.write("train.py", "import lightning, tools\nfrom transformers import Trainer\ntools.die_before(1)")
    assert "warm start with lightning, transformers" in place.run("--max-restarts=1", "train.py").stderr
