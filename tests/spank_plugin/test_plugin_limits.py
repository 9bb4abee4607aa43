"""The limits that a task gets, and what it is told after a kill."""

import json

from plugin_site import FREE, GIB, MIB, variables

pytest_plugins = ["plugin_site"]

EAT_MEMORY = ["sh", "-c", "exec tail /dev/zero"]
LAUNCHER = {"REBATCH_LAUNCHER": "1"}


def reports(stderr):
    return [
        json.loads(line.split(": ", 1)[1])
        for line in stderr.splitlines()
        if line.startswith("rebatch-plugin")
    ]


def advice(stderr):
    return [line for line in stderr.splitlines() if line.startswith("rebatch: ")]


def test_frameworks_get_caps_inside_the_share(site):
    seen = site.environment("--rebatch-gpu-mem=4G", env={"PYTORCH_ALLOC_CONF": "expandable_segments:True"})
    # 4 GiB less 512 MiB for the context, of a GPU of 17,152 MiB.
    assert seen["PYTORCH_ALLOC_CONF"] == "expandable_segments:True,per_process_memory_fraction:0.208"
    assert seen["XLA_PYTHON_CLIENT_MEM_FRACTION"] == "0.208"
    assert seen["TF_PER_DEVICE_MEMORY_LIMIT_MB"] == "3584"
    assert seen["CUPY_GPU_MEMORY_LIMIT"] == str(3584 * MIB)
    assert not {"PYTORCH_CUDA_ALLOC_CONF", "XLA_CLIENT_MEM_FRACTION"} & seen.keys()


def test_a_nested_step_gets_caps_of_its_own(site):
    _, output = site.batch("srun --rebatch-gpu-mem=8G env", FREE, "--rebatch-gpu-mem=2G")
    assert variables(output)["PYTORCH_ALLOC_CONF"] == "per_process_memory_fraction:0.447"


def test_a_hidden_pytorch_cap_is_pointed_out(site):
    old = {"PYTORCH_CUDA_ALLOC_CONF": "max_split_size_mb:64"}
    result = site.srun("-n2", "--rebatch-gpu-mem=4G", "printenv", "PYTORCH_CUDA_ALLOC_CONF", env=old)
    assert result.stdout == "max_split_size_mb:64\n" * 2
    assert result.stderr.count("PYTORCH_CUDA_ALLOC_CONF hides the cap") == 1


def test_without_a_driver_a_grant_still_gets_its_limits(site):
    site.configure("nvml=/nowhere/libnvidia-ml.so.1")
    seen = site.environment("--rebatch-gpus=2", "--rebatch-gpu-mem=2G", "--mem=300M")
    assert seen["REBATCH_GPUS"] == seen["CUDA_VISIBLE_DEVICES"] == "0,1"
    assert (seen["REBATCH_GPU_MEMORY_LIMIT"], seen["REBATCH_HOST_MEMORY_LIMIT"]) == (
        str(2 * GIB),
        str(300 * MIB),
    )
    assert "REBATCH_GPU_MEMORY_LIMIT" not in site.environment("--rebatch-gpu-mem=50%")


def test_an_oom_kill_gets_one_helpful_line(site):
    result = site.srun("-n2", "--rebatch-gpus=1", "--mem=50M", *EAT_MEMORY)
    [line] = advice(result.stderr)
    assert "ran out of host memory (the limit is 50 MiB)" in line and "raise --mem" in line
    assert advice(site.srun("--mem=50M", *EAT_MEMORY).stderr) == []


def test_the_launcher_gets_the_evidence(site):
    neighbour = site.occupy(FREE, "--rebatch-gpu-mem=2G", first=site.hold("GPU-a", 3072))
    result = site.srun(FREE, "--rebatch-gpu-mem=4G", "--mem=50M", *EAT_MEMORY, env=LAUNCHER)
    host, gpu = reports(result.stderr)
    assert (host["kind"], host["node"], host["oom_kills"], host["limit"]) == (
        "host-oom",
        "node1",
        1,
        50 * MIB,
    )
    assert (gpu["kind"], gpu["limit"]) == ("gpu-use", 4 * GIB)
    assert f"job {neighbour} held 3 GiB of GPU-a (it reserved 2 GiB)" in gpu["text"]
    assert advice(result.stderr) == []


def test_a_failed_job_hears_of_its_neighbours_only_if_they_crowded_it(site):
    assert advice(site.srun("--rebatch-gpu-mem=8G", "false").stderr) == []
    intruder = site.driver / "held/1"  # init stands for a process outside Slurm
    try:
        result = site.srun("--rebatch-gpu-mem=8G", "sh", "-c", f"echo GPU-a 12288 > {intruder}; false")
    finally:
        intruder.unlink()
    [line] = advice(result.stderr)
    assert "but others left it less: processes with no reservation held 12 GiB of GPU-a" in line
