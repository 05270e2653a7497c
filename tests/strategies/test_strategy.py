"""The public strategies, driven by Flower's own `Strategy.start` against ordinary replies."""

import pytest
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import Strategy
from torch import nn

from client_app.handlers import respond_as_simulated
from fedwild import FedWildError, InputError
from fedwild.config.sections import ModelOptions
from fedwild.data.options import InputSpec
from fedwild.model_spec import ModelSpec
from fedwild.runs.trained_model import TrainedModel
from fedwild.tasks.classes.options import ClassificationOptions as Classes
from strategies import FOOGD, DapperFL, GroupDRO
from strategies.sites.in_process import InProcessGrid
from strategies.strategy import FedWildStrategy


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
    model = ModelSpec(Classes(), ModelOptions(width=6 / 32), InputSpec((8, 8)), 2).initialised(0)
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


class Plain(nn.Module):
    """Its last layer is defined first, and its second map is flattened."""

    def __init__(self):
        super().__init__()
        self.out, self.hidden = nn.Linear(64, 10), nn.Linear(4 * 4 * 4, 64)
        self.first, self.norm = nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16)
        self.second = nn.Conv2d(16, 4, 3)

    def forward(self, images):
        maps = self.second(self.norm(self.first(images)).relu())
        return self.out(self.hidden(maps.view(-1, 64)).relu())


@pytest.mark.parametrize("prune_at", ["server", "site"])
def test_dapperfl_trains_a_plain_module_as_the_docs_describe(prune_at):
    shapes = {}

    def client(node, content):
        model, received, extra = Plain(), content["arrays"], {}
        ratio = content["config"]["pruning-ratio"]
        if prune_at == "site":
            received, extra["kept"] = DapperFL(model, 8, colours=1).prune(received, ratio)
        weights = received.to_torch_state_dict()
        for name, tensor in model.state_dict(keep_vars=True).items():
            tensor.data = weights[name]
        model(torch.rand(4, 1, 8, 8)).square().mean().backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()
        shapes[ratio] = [
            len(each.weight) for each in (model.first, model.hidden, model.second, model.out)
        ]
        metrics = MetricRecord({"num-examples": 1})
        return {"arrays": ArrayRecord(model.state_dict()), "metrics": metrics, **extra}

    model = Plain()
    strategy = DapperFL(model, 8, colours=1, levels=[1, 5], prune_at=prune_at, fraction_evaluate=0)
    result = start(strategy, client, ArrayRecord(model.state_dict()))
    assert shapes[0] == [16, 64, 4, 10]
    assert (shapes[0.8][0] < 8, shapes[0.8][1] < 32, shapes[0.8][2:]) == (True, True, [4, 10])
    assert not result["first.weight"].equal(model.first.weight)
    assert model.training
    model.load_state_dict(result)


def test_dapperfl_leaves_whole_the_layers_that_it_cannot_slice():
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 1), nn.Conv2d(8, 8, 3, groups=8)),
        *(nn.Conv2d(8, 8, 1), nn.GroupNorm(4, 8), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        *(nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 200), nn.ReLU(), nn.Linear(200, 2)),
    )
    _, kept = DapperFL(model, 8).prune(ArrayRecord(model.state_dict()), 0.4)
    assert list(kept) == ["8"]


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([Plain()], "Check image_size and colours"),
        ([nn.Flatten(), nn.Linear(192, 2)], "no layer that can be pruned"),
        (
            [nn.Flatten(), nn.Linear(192, 8), nn.Unflatten(1, (1, 8)), nn.Linear(8, 2)],
            "fewer channels",
        ),
    ],
)
def test_dapperfl_says_why_it_cannot_use_a_model(layers, message):
    with pytest.raises(InputError, match=message):
        DapperFL(nn.Sequential(*layers), 8)


def test_dapperfl_warns_of_a_model_that_stays_large():
    whole = [nn.Flatten(), nn.Linear(192, 64), nn.LayerNorm(64)]
    with pytest.warns(UserWarning, match=r"keeps 9\d% of its parameters"):
        DapperFL(nn.Sequential(*whole, nn.Linear(64, 8), nn.Linear(8, 2)), 8)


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


def test_group_dro_keeps_the_honest_node_that_has_most_to_learn():
    class ThreeNodes(LocalGrid):
        def get_node_ids(self):
            return [11, 12, 13]

    def client(node, content):
        metrics = MetricRecord({"num-examples": 10, "loss": 2.0 if node == 13 else 0.01})
        return {"arrays": arrays(w=0.1 if node == 13 else 0.001), "metrics": metrics}

    result = GroupDRO(fraction_evaluate=0).start(ThreeNodes(client), arrays(w=0), 1)
    assert float(result.arrays.to_torch_state_dict()["w"]) == pytest.approx(0.102 / 3)


@pytest.mark.parametrize(
    ("strategy", "same"),
    [
        (lambda: GroupDRO(step_size=0.5), ["methods=[group_dro]", "group_dro.step_size=0.5"]),
        (lambda: FOOGD(), ["methods=[foogd]"]),
        (
            lambda: DapperFL(levels=[1, 5], prune_at="site"),
            ["methods=[dapperfl]", "sites.levels=[1,5]"],
        ),
    ],
)
def test_with_fedwilds_client_app_a_strategy_gives_the_commands_model(
    train, small_overrides, same_weights, tmp_path, strategy, same
):
    run, strategy = train("recipe=fedavg", *same), strategy()
    grid = InProcessGrid(respond_as_simulated)
    settings = [e for e in small_overrides("recipe=fedavg", *same) if e not in same]
    settings.remove("sites.levels=[1,2,3,4,5]")
    initial = strategy.connect(grid, *settings, f"sites.state={tmp_path}")
    result = strategy.start(grid, initial, num_rounds=2)
    assert sum(result.train_metrics_clientapp[2].values()) == pytest.approx(1)
    accuracy = strategy.finish(result)["accuracy"]
    assert same_weights(result.arrays.to_torch_state_dict(), run.weights)
    scores = run.summary["domains"].values()
    right = sum(each["n"] * each["metrics"]["accuracy"] for each in scores)
    assert accuracy == pytest.approx(right / sum(each["n"] for each in scores))
    if isinstance(strategy, FOOGD):
        stored = TrainedModel.load(run.folder).guard["score_model"]
        assert same_weights(strategy.score_model.to_torch_state_dict(), stored)


def test_the_server_app_trains_through_a_strategys_own_steps(train, monkeypatch, same_weights):
    plain, aggregate = train("recipe=fedavg", "rounds=1").weights, FedWildStrategy.aggregate_train

    def doubled(self, server_round, replies):
        arrays, metrics = aggregate(self, server_round, replies)
        return ArrayRecord({k: 2 * v for k, v in arrays.to_torch_state_dict().items()}), metrics

    monkeypatch.setattr(FedWildStrategy, "aggregate_train", doubled)
    changed = train("recipe=fedavg", "rounds=1").weights
    assert changed["head.weight"].equal(2 * plain["head.weight"])


def test_rounds_that_the_sites_did_not_plan_for_are_refused(small_overrides, tmp_path):
    strategy, grid = GroupDRO(), InProcessGrid(respond_as_simulated)
    initial = strategy.connect(grid, *small_overrides("recipe=fedavg", f"sites.state={tmp_path}"))
    with pytest.raises(InputError, match="Add rounds=5"):
        strategy.start(grid, initial, num_rounds=5)
