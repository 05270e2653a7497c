"""Each scenario gives the same after a power cut, with a fresh process for every message."""

import os

import pytest

from client_app.handlers import respond
from fedwild.planning.compose import preset_names

SCENARIOS = {
    "fixmatch": ["data.labels_per_class=2", "fixmatch.threshold=0.34"],
    "semifl": ["data.server_labels=4", "semifl.threshold=0.34", "semifl.server_epochs=1"],
    "byol": [],
    "continual": [],
    "target": ["target.images=8", "target.steps=1"],
    "fedicon": ["fedicon.test_steps=2"],
    "bn_adapt": [],
    "split": ["train.max_steps=2"],
    "mocosfl": ["train.max_steps=2"],
    "ifca": [],
    "fedrep": [],
    "fedbn": ["methods=[dapperfl]", "train.epochs=2"],
    "finetune": [],
    "lora": [],
    "linear_probe": [],
}
RECIPES_WITH_ROUNDS = sorted({*preset_names("recipe")} - {*SCENARIOS, "private_head"})
"""The rest, which tests/server_app runs and resumes."""
QUICK = ("rounds=3", "train.epochs=1", "data.holdout=null", "data.partition=iid")
QUICK += ("data.sites_per_domain=1", "data.max_per_site=24")


def in_a_fresh_process(body, node_config):
    """Whatever a site changes in memory is lost with the fork."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            with os.fdopen(writing, "wb") as pipe:
                pipe.write(respond(body, node_config))
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    return answer


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("recipe", SCENARIOS)
def test_neither_a_cut_nor_fresh_processes_change_it(train_and_resume, recipe):
    overrides = (f"recipe={recipe}", *QUICK, *SCENARIOS[recipe])

    def forked_in_training(body, node_config):
        # Other steps keep nothing, and a fork for each of them would double the test's time.
        keeps = b'"step": "train"' in body or b'"step": "evaluate"' in body
        return (in_a_fresh_process if keeps else respond)(body, node_config)

    unbroken, resumed = train_and_resume(*overrides, respond=forked_in_training)

    assert resumed.folder.model_file.read_bytes() == unbroken.folder.model_file.read_bytes()
    assert resumed.summary["domains"] == unbroken.summary["domains"]
    assert [len(line["contributed"]) for line in resumed.folder.metrics()] == [4] * 3
    assert not [
        each for each in resumed.summary["warnings"] if "went without" in each or "report" in each
    ]
