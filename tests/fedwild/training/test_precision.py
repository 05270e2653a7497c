import torch

from fedwild.privacy.noise import Noise


def test_mixed_precision_is_near_float32_and_sends_float32(train):
    step = ("rounds=1", "train.epochs=1", "train.max_steps=1", "model.width=0.5", "without=[foogd]")
    exact, mixed = train(*step), train(*step, "train.precision=bfloat16")

    start, name = exact.messages("train")[0][1]["weights"], "head.weight"
    moved = (exact.weights[name] - start[name]).norm()
    assert 0 < (mixed.weights[name] - exact.weights[name]).norm() < 0.2 * moved
    assert {each.dtype for each in mixed.weights.values()} == {torch.float32, torch.int64}


def test_dp_sgd_stays_in_float32(train, same_weights, monkeypatch):
    monkeypatch.setattr(Noise, "keyed", lambda *release: Noise.seeded(0))  # Whatever the config.
    private = ("recipe=fedavg", "methods=[dp_sgd]", "rounds=1", "train.epochs=1")
    assert same_weights(
        train(*private, "train.precision=bfloat16").weights, train(*private).weights
    )
