"""The launcher's folders form no cycle."""

import re

from basics import ROOT

LAUNCHER = ROOT / "launcher"


def test_a_folder_includes_only_those_before_it():
    order = [*re.search(r"set\(folders (.*)\)", (LAUNCHER / "CMakeLists.txt").read_text())[1].split(), "cli"]
    sources = [*LAUNCHER.rglob("*.cpp"), *LAUNCHER.rglob("*.h")]
    assert {source.relative_to(LAUNCHER).parts[0] for source in sources} == set(order)
    for source in sources:
        allowed = order[: order.index(source.relative_to(LAUNCHER).parts[0]) + 1]
        assert set(re.findall(r'#include "launcher/(\w+)/', source.read_text())) <= set(allowed), source
