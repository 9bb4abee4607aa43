"""Jobs on simulated GPUs, with the faults of faulty-train."""

from runs import FAULTY_TRAINER


def on_simulator(project, sim, ranks=1, **keys):
    project.env |= sim.env
    return project.set(
        resources_device="cuda", resources_ranks_per_node=ranks, train_program=FAULTY_TRAINER, **keys
    )


def odd_job(project, sim, quirk=None, **keys):
    """Of the model in tests/trainers/odd_model.cpp."""
    project.keys = {
        key: value for key, value in project.keys.items() if not key.startswith(("model.", "data."))
    }
    return on_simulator(
        project, sim, **{"train_model": "odd", "model_quirk": quirk, "train_max_steps": 2} | keys
    )


def notes(project):
    return [event["text"] for event in project.events("note")]
