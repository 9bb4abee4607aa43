"""A warm start must be like a cold one. Most tests preload `heavy`, which tells who imported it."""

import os
import signal
import sys
import textwrap
from pathlib import Path

import pytest
from calls import Workplace
from runs import REBATCH, wait_for

HEAVY = """
import os
IMPORTER = os.getpid()
SETTING = os.environ.get("HEAVY_SETTING")
def is_warm():
    return os.getpid() != IMPORTER
"""
REPORT = "tools.report(warm=heavy.is_warm(), setting=heavy.SETTING)\ntools.die_before(1)\n"


@pytest.fixture
def place(tmp_path):
    with Workplace(tmp_path) as made:
        made.write("site-packages/heavy/__init__.py", HEAVY)
        made.env |= {"PYTHONPATH": str(tmp_path / "site-packages"), "REBATCH_PRELOAD": "heavy"}
        yield made
        made.assert_no_process_left()


def run_twice(place, script, *arguments, **keywords):
    place.write("train.py", textwrap.dedent(script))
    return place.run("--max-restarts=1", "train.py", *arguments, **keywords)


def column(place, name):
    return [report[name] for report in place.reports()]


SELF_PORTRAIT = """
    import heavy, tools, gc, os, resource, signal, sys, traceback
    main = sys.modules["__main__"]
    varying = ("MASTER_PORT", "TORCHELASTIC_ERROR_FILE", "REBATCH_WARM")
    tools.report(warm=heavy.is_warm(), self=dict(
        argv=sys.argv, command=sys.orig_argv, path=sys.path, flags=str(sys.flags), folder=os.getcwd(),
        main={name: str(getattr(vars(main).get(name), "name", vars(main).get(name)))
              for name in ("__name__", "__file__", "__package__", "__spec__", "__loader__")},
        stack=len(traceback.extract_stack()), collects=gc.isenabled(), finders=len(sys.meta_path),
        environment={name: value for name, value in os.environ.items() if name not in varying},
        signals=[line for line in open("/proc/self/status") if line[:6] in ("SigBlk", "SigIgn", "SigCgt")],
        streams=[(each.encoding, each.line_buffering, each.isatty()) for each in (sys.stdout, sys.stderr)],
        input=sys.stdin.read(), leads_session=os.getsid(0) == os.getpid(),
        children=open(f"/proc/self/task/{os.getpid()}/children").read(),
        descriptor_limit=resource.getrlimit(resource.RLIMIT_NOFILE),
        oom_score=open("/proc/self/oom_score_adj").read(), site=sys.modules["sitecustomize"].__file__,
    ))
    print("out", tools.ATTEMPT)
    tools.die_before(2)
"""


@pytest.mark.parametrize(
    "command",
    [
        ["app/train.py"],
        ["-m", "app.train"],
        ["-m", "app"],
        ["--no-python", sys.executable, "-B", "-W", "ignore", "-Xutf8", "-c", textwrap.dedent(SELF_PORTRAIT)],
    ],
    ids=["file", "module", "package", "code"],
)
def test_a_warm_worker_sees_what_a_cold_one_does(place, command):
    for name in ("app/train.py", "app/__main__.py"):
        place.write(name, SELF_PORTRAIT)
    place.write("site-packages/sitecustomize.py", "")
    (place.folder / "app/tools.py").symlink_to("../tools.py")
    argv = ["--max-restarts=2", *command, "", "a b", b"\xff\n", "-m"]

    assert place.run(*argv, REBATCH_WARM="0").stdout == "out 0\nout 1\nout 2\n"
    assert column(place, "warm") == [False] * 3
    cold = column(place, "self")
    assert place.run(*argv).stdout == "out 0\nout 1\nout 2\n"
    assert column(place, "warm") == [False, True, True]
    assert column(place, "self") == cold


@pytest.mark.parametrize(
    "ending",
    [
        "sys.exit(7)",
        "sys.exit('text')",
        "1 / 0",
        "os.kill(os.getpid(), 2); tools.await_file('never')",
        "os.abort()",
    ],
)
def test_a_warm_worker_ends_as_a_cold_one_does(place, ending):
    script = f"""
        import atexit, heavy, os, sys, tools
        tools.report(warm=heavy.is_warm())
        tools.die_before(1)
        atexit.register(print, "at exit")
        {ending}
    """
    cold = run_twice(place, script, status=1, REBATCH_WARM="0")
    warm = run_twice(place, script, status=1)
    assert column(place, "warm") == [False, True]
    assert warm.stdout == cold.stdout
    # What follows quotes both streams, in the order in which they were read.
    assert warm.stderr.partition("--max-restarts")[0] == cold.stderr.partition("--max-restarts")[0]


def test_run_restarts_warm_with_the_new_batch(place):
    place.write(
        "train.py",
        """
        import heavy, os, sys, tools
        tools.report(warm=heavy.is_warm(), batch=[*sys.argv[1:], os.environ["REBATCH_MICRO_BATCH"]],
                     shown=open("/proc/self/cmdline").read().split("\\0")[1:-1])
        if sys.argv[1] == "8":
            sys.exit("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB")
        """,
    )
    flags = ["--dir=run", "--ranks=1", "--global-batch=8", "--"]
    place.run(*flags, sys.executable, "train.py", "{micro_batch}", "{accumulate}", launcher=[REBATCH, "run"])
    assert column(place, "warm") == [False, True]
    assert column(place, "batch") == [["8", "1", "8"], ["4", "2", "4"]]
    if Path("/proc/sys/kernel/ns_last_pid").exists():  # a kernel that lets a process rename itself
        assert column(place, "shown")[1] == ["train.py", "4", "2"]


@pytest.mark.parametrize(
    ("before", "setting", "warm"),
    [
        ("os.environ['HEAVY_SETTING'] = 'a'", "a", True),
        ("os.environ.setdefault('HEAVY_SETTING', 'a')", "a", True),
        ("import settings", "a", True),
        ("os.environ['UNRELATED'] = str(1)", None, True),
        ("os.environ['HEAVY_SETTING'] = 'A'.lower()", "a", False),
        ("if len(os.sep) > 1: os.environ['HEAVY_SETTING'] = 'a'", None, False),
        ("os.environ.update(HEAVY_SETTING='a')", "a", False),
        ("os.environ['OMP_NUM_THREADS'] = str(1)", None, False),
        ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", None, False),
    ],
)
def test_variables_set_before_the_import_reach_the_library(place, before, setting, warm):
    place.write("settings.py", "from os import environ\nenviron['HEAVY_SETTING'] = 'a'")
    script = f"import os, tools\nprint(os.environ.get('HEAVY_SETTING'))\n{before}\nimport heavy\n{REPORT}"
    assert run_twice(place, script).stdout == "None\nNone\n"
    assert column(place, "setting") == [setting] * 2
    assert column(place, "warm") == [False, warm]


@pytest.mark.parametrize(
    "unforeseen", ["vars(os)['environ']['HEAVY_SETTING'] = 'a'", "sys.path.insert(0, 'vendored')"]
)
def test_a_change_that_was_not_foreseen_starts_the_script_again_cold(place, unforeseen):
    place.write("vendored/heavy/__init__.py", HEAVY + "SETTING = 'a'")
    result = run_twice(place, f"import os, sys, tools\n{unforeseen}\nimport heavy\n{REPORT}")
    assert result.stderr.count("starting the script again") == 1
    assert column(place, "setting") == ["a", "a"]
    assert column(place, "warm") == [False, False]


def test_a_library_that_reads_the_attempt_is_imported_again(place):
    place.write("site-packages/heavy/__init__.py", HEAVY + "SETTING = os.getenv('REBATCH_ATTEMPT')")
    run_twice(place, "import heavy, tools\n" + REPORT)
    assert column(place, "setting") == ["0", "1"]


@pytest.mark.parametrize(("value", "warm"), [("'a'", True), ("'A'.lower()", False)])
def test_a_library_may_look_through_all_variables_for_its_own(place, value, warm):
    place.write("site-packages/heavy/__init__.py", HEAVY + "SETTING = dict(os.environ).get('HEAVY_OTHER')")
    run_twice(place, f"import os\nos.environ['HEAVY_OTHER'] = {value}\nimport heavy, tools\n{REPORT}")
    assert column(place, "setting") == ["a", "a"]
    assert column(place, "warm") == [False, warm]


@pytest.mark.parametrize(
    "state",
    [
        "log = open('heavy.log', 'a')",
        "import threading, time; threading.Thread(target=time.sleep, args=[999], daemon=True).start()",
    ],
)
def test_a_library_that_a_fork_would_break_is_not_kept(place, state):
    place.write("site-packages/heavy/__init__.py", HEAVY + state)
    place.write("site-packages/sound/__init__.py", HEAVY)
    script = """
        import sound, heavy, tools
        tools.report(warm=[sound.is_warm(), heavy.is_warm()])
        tools.die_before(1)
    """
    run_twice(place, script, REBATCH_PRELOAD="sound,heavy")
    assert column(place, "warm") == [[False, False], [True, False]]


def test_an_error_in_a_library_is_the_scripts_to_see(place):
    place.write("site-packages/heavy/__init__.py", "raise ImportError('broken')")
    script = "try:\n    import heavy\nexcept ImportError as error:\n    print(error)"
    assert run_twice(place, script).stdout == "broken\n"


@pytest.mark.parametrize(
    ("file", "old", "new", "warm"),
    [
        ("train.py", "setting=heavy.SETTING", "setting='new'", True),
        ("model.py", "pass", "import heavy; heavy.SETTING = 'new'", True),
        ("train.py", "#top", "import os; os.environ['HEAVY_SETTING'] = 'new'", False),
        ("site-packages/heavy/__init__.py", 'SETTING")', 'SETTING", "new")', False),
    ],
)
def test_edited_code_runs_after_a_restart(place, file, old, new, warm):
    place.write("model.py", "pass")
    edit = f"""
        import pathlib, tools
        path = pathlib.Path({file!r})
        if tools.ATTEMPT == 0:
            path.write_text(path.read_text().replace({old!r}, {new!r}, 1))
    """
    place.write("edit.py", edit)
    run_twice(place, "#top\nimport heavy, model, tools, edit\n" + REPORT)
    assert column(place, "setting") == [None, "new"]
    assert column(place, "warm") == [False, warm]


def test_a_users_module_may_hide_one_of_pythons(place):
    place.write("ast.py", "OWN = True")
    assert run_twice(place, "import heavy, ast\nprint(ast.OWN)").stdout == "True\n"


@pytest.mark.parametrize(
    ("script", "warm"),
    [
        ("def main():\n    global heavy\n    import heavy\nif __name__ == '__main__':\n    main()", True),
        ("import sys\nif sys.argv:\n    import heavy", False),
    ],
)
def test_only_an_import_that_is_certain_is_made_ahead(place, script, warm):
    run_twice(place, f"{script}\nimport tools\n{REPORT}")
    assert column(place, "warm") == [False, warm]


def test_an_isolated_interpreter_starts_cold_and_finds_nothing_changed(place):
    code = "import os; print(os.environ['PYTHONPATH'], 'REBATCH_HOOK' in os.environ)"
    result = place.run("--no-python", sys.executable, "-I", "-c", code)
    assert result.stdout == place.env["PYTHONPATH"] + " False\n"


WAITS = """
    import heavy, subprocess, tools
    stray = subprocess.Popen(["sleep", "999"], start_new_session=True)
    tools.report(warm=heavy.is_warm(), stray=stray.pid)
    tools.await_file("go")
"""


def standbys(place, worker):
    """The server and its spare."""

    def both():
        found = [pid for pid, argv in place.processes().items() if pid != worker and argv[0] != "sleep"]
        found = [pid for pid in found if "python" in os.readlink(f"/proc/{pid}/exe")]
        return found if len(found) == 2 else None

    return wait_for(both, "the standby")


def test_a_standby_that_is_killed_costs_one_cold_start(place):
    place.write("train.py", WAITS)
    launcher = place.start("--max-restarts=2", "train.py")
    first = place.reports(1)[0]
    for pid in (*standbys(place, first["pid"]), first["pid"]):
        os.kill(pid, signal.SIGKILL)
    os.kill(place.reports(2)[1]["pid"], signal.SIGKILL)
    strays = [report["stray"] for report in place.reports(3)]
    assert [pid in place.processes() for pid in strays] == [False, False, True]
    place.write("go", "")
    place.finish(launcher)
    assert column(place, "warm") == [False, False, True]


@pytest.mark.parametrize("victim", ["torchrun", "agent"])
def test_no_warm_process_outlives_the_launcher(place, victim):
    place.write("train.py", WAITS)
    launcher = place.start("--max-restarts=1", "train.py")
    os.kill(place.reports(1)[0]["pid"], signal.SIGKILL)
    standbys(place, place.reports(2)[1]["pid"])
    os.kill(next(pid for pid, argv in place.processes().items() if argv[1:2] == [victim]), signal.SIGKILL)
    place.finish(launcher, status=None)
    place.assert_no_process_left()


@pytest.mark.parametrize(("writes", "status"), [(False, 0), (True, 1)])
def test_the_standby_counts_against_the_limit_once(place, writes, status):
    """A worker that writes to the shared pages has its own copy of them."""
    place.write("site-packages/heavy/__init__.py", HEAVY + "table = bytearray(b'x') * (200 << 20)")
    script = f"""
        import heavy, time
        if {writes}:
            heavy.table[::4096] = bytes(len(heavy.table) // 4096)
        time.sleep({120 if writes else 3})
    """
    place.write("train.py", script)
    result = place.run("--host-memory=330M", "train.py", status=status)
    assert ("host-oom" in result.stderr) == writes
