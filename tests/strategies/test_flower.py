"""The public strategies, driven by Flower's own `Strategy.start` against ordinary replies."""

import pytest
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import Strategy
from flwr.supercore.task_identity import TaskIdentity

from fedwild import FedWildError
from fedwild.blueprint import Blueprint
from fedwild.config.sections import ModelOptions
from fedwild.tasks.cards.classification import Card as Classes
from strategies import FOOGD, DapperFL, GroupDRO


class LocalGrid:
    def __init__(self, client):
        self.client = client

    def get_node_ids(self):
        return [11, 12]

    def send_and_receive(self, messages, timeout=None):
        return [
            Message(RecordDict(self.client(each.metadata.dst_node_id, each.content)), reply_to=each)
            for each in messages
        ]


@pytest.fixture(autouse=True)
def flower_identity(monkeypatch):
    for name in ("_task_id", "_run_id", "_node_id"):
        monkeypatch.setattr(TaskIdentity, name, 1)


def arrays(**values):
    return ArrayRecord({name: torch.tensor([float(value)]) for name, value in values.items()})


def start(strategy, client, initial, rounds=1):
    assert isinstance(strategy, Strategy)
    return strategy.start(LocalGrid(client), initial, rounds).arrays.to_torch_state_dict()


def test_group_dro_moves_towards_the_node_with_the_higher_loss():
    def client(node, content):
        return {
            "arrays": arrays(w=node - 10),
            "metrics": MetricRecord({"num-examples": 90 if node == 11 else 10, "loss": node - 10}),
            "about": ConfigRecord({"domain": f"d{node}"}),
        }

    strategy = GroupDRO(step_size=1, size_share=0, fraction_evaluate=0)
    assert float(start(strategy, client, arrays(w=0), 2)["w"]) == pytest.approx(1.7311, abs=1e-4)


def test_foogd_averages_both_models_by_count_and_sends_both():
    def client(node, content):
        score = float(content["score_model"].to_torch_state_dict()["s"])
        return {
            "arrays": arrays(w=node - 10),
            "score_model": arrays(s=score + 4 * (node - 11)),
            "metrics": MetricRecord({"num-examples": 1 if node == 11 else 3}),
        }

    strategy = FOOGD(arrays(s=0), fraction_evaluate=0)
    assert float(start(strategy, client, arrays(w=0), 2)["w"]) == 1.75
    assert float(strategy.score_model.to_torch_state_dict()["s"]) == 6


def test_dapperfl_sends_a_weak_node_a_narrow_model_and_recovers_it():
    model = Blueprint(Classes(), ModelOptions(width=6 / 32), 8, 2).initialised(0)
    shapes = {}

    def client(node, content):
        weights = content["arrays"].to_torch_state_dict()
        shapes[content["config"]["pruning-ratio"]] = len(weights["backbone.0.weight"])
        weights["backbone.0.weight"] = weights["backbone.0.weight"] + 1
        return {"arrays": ArrayRecord(weights), "metrics": MetricRecord({"num-examples": 1})}

    strategy = DapperFL(model, 8, levels=[1, 5], fraction_evaluate=0)
    result = start(strategy, client, ArrayRecord(model.state_dict()))
    change = (result["backbone.0.weight"] - model.backbone[0].weight).mean(dim=(1, 2, 3))
    assert shapes == {0.0: 6, 0.8: 2}
    assert sorted(change.tolist()) == pytest.approx([0.5] * 4 + [1] * 2)


@pytest.mark.parametrize(
    "fault", [{"w": float("nan")}, {"count": -5}, {"count": 0}, {"loss": float("inf")}]
)
def test_a_bad_reply_is_rejected_by_name_and_too_few_good_ones_raise(fault, caplog):
    def client(node, content):
        values = {"w": 1, "count": 5, "loss": 1.0} | (fault if node == 12 else {})
        metrics = MetricRecord({"num-examples": values["count"], "loss": values["loss"]})
        return {"arrays": arrays(w=values["w"]), "metrics": metrics}

    assert (
        float(start(GroupDRO(min_train_nodes=1, fraction_evaluate=0), client, arrays(w=0))["w"])
        == 1
    )
    assert "Rejected the reply of node 12" in caplog.text
    with pytest.raises(FedWildError, match="1 good replies"):
        start(GroupDRO(fraction_evaluate=0), client, arrays(w=0))
