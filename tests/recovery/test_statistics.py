"""A rank with one pass sums a loss's statistics inside it, whatever the other ranks have to do."""

import pytest
from runs import FAULTY_TRAINER, relative_error


def ranks_with_a_first_pass(project, **keys):
    """Also holds the gradient against that of one rank that takes its examples one by one."""
    project.set(loss_stft=True, train_max_steps=1, **keys)
    plain = project.twin("plain", batch_micro=1)
    plain.run()
    project.inject("watch-first-passes")
    project.set(train_program=FAULTY_TRAINER, resources_ranks_per_node=3).run()
    assert project.causes() == [None]
    assert relative_error(project.first_gradient(), plain.first_gradient()) < 1e-5
    assert project.losses() == pytest.approx(plain.losses(), rel=1e-5)
    return sorted(int(path.name[-1]) for path in project.faults.glob("first-pass-*"))


@pytest.mark.parametrize(("examples", "ranks"), [(6, []), (2, []), (7, [0])])
def test_only_a_rank_with_several_passes_needs_a_first_one(project, examples, ranks):
    assert ranks_with_a_first_pass(project, batch_global=examples, batch_micro=2) == ranks


@pytest.mark.parametrize("order", ["refuse-1", "late-refuse-1"], ids=["before the sum", "after the sum"])
@pytest.mark.parametrize(("examples", "event", "ranks"), [(3, "note", []), (6, "resize", [0, 1, 2])])
def test_a_rank_may_run_out_of_memory(project, order, examples, event, ranks):
    """With one example it recomputes, alone. With two, all ranks start over."""
    project.inject(order, 1)
    assert ranks_with_a_first_pass(project, batch_global=examples) == ranks
    assert project.events(event)
