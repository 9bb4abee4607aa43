"""What a job controls changes nothing but the job itself."""

from plugin_site import ALICE, BOB, FREE, GIB

pytest_plugins = ["plugin_site"]

FORGED = {"SLURM_JOB_GPUS": "1,2", "SLURM_STEP_GPUS": "1,2", "CUDA_VISIBLE_DEVICES": "GPU-b,GPU-c"}


def test_forged_variables_widen_no_grant(site):
    assert site.environment("--rebatch-gpus=1", env=FORGED)["REBATCH_GPUS"] == "GPU-a"
    assert site.batch("echo $REBATCH_GPUS", "--rebatch-gpus=1", env=FORGED)[1] == "GPU-a\n"
    outcome, output = site.batch("echo ran", "--gres=none", "--rebatch-gpus=1", env=FORGED)
    assert outcome == ("FAILED", 1) and "Slurm granted 0" in output


def test_a_forged_partition_does_not_make_gpus_unmanaged(site):
    forged = {"SLURM_JOB_PARTITION": "free"} | FORGED
    step = ["env", *(f"{name}={value}" for name, value in forged.items()), "srun", "--rebatch-gpus=1", "true"]
    result = site.run("salloc", *step, user=ALICE)
    assert result.returncode == 1 and "Slurm granted 0" in result.stderr


def test_options_that_skipped_the_clients_checks_are_checked_on_the_node(site):
    site.configure("max_gpus=1")
    passed_on = "_SLURM_SPANK_OPTION_rebatch_rebatch_gpus"
    assert "above this site's ceiling of 1" in site.srun(FREE, "true", env={passed_on: "4"}).stderr
    result = site.srun(FREE, "true", env={passed_on: "1\nrebatch: a forged line %n"})
    assert result.returncode == 1
    assert "--rebatch-gpus=1?rebatch: a forged line %n is not a number" in site.log("node1")


def test_users_cannot_change_the_ledger(site):
    job = site.occupy(FREE, "--rebatch-gpu-mem=4G", user=BOB)
    attempts = [
        f"rm -f jobs/{job}",
        f"echo > jobs/{job}",
        "touch jobs/9",
        "echo > totals",
        "cat lock",
        "cat alive",
    ]
    script = "cd /run/rebatch; " + "; ".join(f"({attempt}) && echo '{attempt}'" for attempt in attempts)
    for user in (ALICE, BOB):
        result = site.srun("sh", "-c", script, user=user)
        assert result.stdout == "" and result.stderr.count("Permission denied") == len(attempts)
    assert site.ledger() == {job: {"GPU-a": 4 * GIB}}


def test_root_follows_no_link_that_a_user_made(site):
    target = site.work.parent / "roots-own"
    target.mkdir()
    site.run("ln", "-s", target, "link", user=ALICE)
    for state in (site.work / "link", site.work / "link/rebatch"):
        site.configure(f"state={state}")
        assert f"users can change {site.work}/link" in site.srun("--rebatch-gpus=1", "true").stderr
    assert list(target.iterdir()) == []


def test_the_jobs_library_path_does_not_choose_roots_driver(site):
    (site.dir / "plugstack.conf").write_text(f"optional {site.dir}/run/spank_rebatch.so\n")
    seen = site.environment("--rebatch-gpus=1", env={"LD_LIBRARY_PATH": str(site.driver)})
    assert seen["REBATCH_GPUS"] != "GPU-a"


def test_the_jobs_umask_does_not_reach_the_ledger(site):
    for umask in ("000", "777"):
        site.run("sh", "-c", f"umask {umask}; srun --nodelist=node1 --rebatch-gpus=1 true", user=ALICE)
        site.drain_queue()
        assert (site.state() / "totals").stat().st_mode & 0o777 == 0o644
