import torch

from fedwild.messages.quantisation import quantised, restored


def test_each_filter_is_off_by_at_most_half_of_its_own_step():
    weights = torch.randn(3, 4, 5, generator=torch.Generator().manual_seed(0))
    weights *= torch.tensor([1e-6, 0, 100]).view(3, 1, 1)
    tensors = {"kernel": weights, "bias": torch.tensor([0.123456]), "counter": torch.tensor(3)}

    back = restored(packed := quantised(tensors))

    assert packed["kernel"].dtype == torch.int8
    errors, peaks = ((each).abs().amax(dim=(1, 2)) for each in (back["kernel"] - weights, weights))
    assert (errors <= peaks / 254 * 1.001).all()
    assert back["bias"].equal(tensors["bias"])
    assert back.keys() == tensors.keys()


def test_a_round_takes_a_third_of_the_bytes_and_ends_near_the_exact_one(train):
    step = ("recipe=fedavg", "model.width=1", "rounds=1", "train.epochs=1", "train.max_steps=1")
    exact, packed = train(*step), train(*step, "methods=[quantise]")

    first, second = (run.folder.metrics()[0]["usage"] for run in (exact, packed))
    assert all(second[way] < first[way] / 3 for way in ("bytes_up", "bytes_down"))
    start, name = exact.messages("train")[0][1]["weights"], "neck.weight"
    moved = (exact.weights[name] - start[name]).norm()
    assert (packed.weights[name] - exact.weights[name]).norm() < 0.1 * moved
