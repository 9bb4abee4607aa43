"""Python imports this before it runs the script, because the agent put it first on PYTHONPATH.

A warm worker is a fork that returns from here, so Python itself runs the script, as on a cold start.
Old interpreters must be able to read this file.
"""

import os
import sys


def _main() -> None:
    archive = os.path.dirname(__file__)
    hook = {"PYTHONPATH": os.environ["PYTHONPATH"], "REBATCH_HOOK": os.environ.pop("REBATCH_HOOK")}
    _, separator, users_path = hook["PYTHONPATH"].partition(":")
    if separator:
        os.environ["PYTHONPATH"] = users_path
    else:
        del os.environ["PYTHONPATH"]

    sys.path.remove(archive)
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)

    if sys.hexversion >= 0x030A0000 and sys.implementation.name == "cpython":
        earlier = set(sys.modules)
        sys.path.insert(0, archive)
        from rebatch_warm import start

        sys.path.remove(archive)
        start.run(hook, earlier)


_main()
