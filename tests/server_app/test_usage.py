import resource

import pytest

from fedwild.messages.wire import scalars


class PowerCut(BaseException):
    pass


def test_each_round_counts_what_crossed_the_wire(default_run):
    line = default_run.folder.metrics()[1]
    sent = [each[1:] for each in default_run.traffic if each[0]["round"] == line["round"]]
    assert line["usage"]["bytes_down"] == sum(len(down) for down, _ in sent)
    assert line["usage"]["bytes_up"] == sum(len(up) for _, up in sent)


def test_the_summary_has_the_whole_runs_time_traffic_and_memory(default_run):
    usage, sites = default_run.summary["usage"], default_run.summary["sites"]
    said = sum(float(up["usage"]["cpu_seconds"]) for _, _, up in default_run.messages("train"))
    assert usage["site_cpu_seconds"] == pytest.approx(said, abs=0.01)
    assert sum(site["cpu_seconds"] for site in sites.values()) == pytest.approx(said, abs=0.01)
    assert 0 < said < usage["cpu_seconds"] < sum(resource.getrusage(resource.RUSAGE_SELF)[:2])
    assert usage["seconds"] > sum(line["seconds"] for line in default_run.folder.metrics())
    assert usage["bytes_up"] == sum(len(up) for _, _, up in default_run.traffic)
    assert 100 < usage["site_peak_memory_mb"] <= usage["peak_memory_mb"] < 50_000


def test_a_resumed_run_counts_its_earlier_rounds(train, tmp_path):
    def cut(request, reply):
        if request["round"] == 3:
            raise PowerCut

    with pytest.raises(PowerCut):
        train("recipe=fedavg", "rounds=3", out=tmp_path, tamper=cut)
    resumed = train("recipe=fedavg", "rounds=3", out=tmp_path, resume=True)
    for key in ("seconds", "cpu_seconds", "bytes_up"):
        rounds = sum(line["usage"][key] for line in resumed.folder.metrics())
        assert resumed.summary["usage"][key] > rounds
    by_site = sum(site["bytes_up"] for site in resumed.summary["sites"].values())
    assert resumed.summary["usage"]["bytes_up"] >= by_site


def test_a_site_that_trains_privately_keeps_its_usage_to_itself(train):
    run = train("recipe=fedavg", "methods=[dp_sgd]", "rounds=1", "train.epochs=1")
    assert [up for _, _, up in run.messages("train") if "usage" in up] == []
    assert run.summary["usage"]["site_cpu_seconds"] is None


@pytest.mark.parametrize("seconds", [float("nan"), -1, 1e308])
def test_an_absurd_figure_is_ignored_and_the_update_kept(train, seconds):
    def lie(request, reply):
        if "usage" in reply:
            return reply | {"usage": scalars(cpu_seconds=seconds, peak_memory_mb=1)}
        return None

    run = train("recipe=fedavg", "rounds=1", tamper=lie)
    assert len(run.folder.metrics()[0]["contributed"]) == 3
    assert run.summary["usage"]["site_cpu_seconds"] is None


@pytest.mark.parametrize(
    ("recipe", "share", "is_sent"),
    # Under DP it never leaves, so its absence tells nothing.
    [("fedavg", 0.1, True), ("fedavg", 0, False), ("private", 0.1, False)],
)
def test_a_site_without_validation_images_sends_no_metric_state_of_them(
    train, recipe, share, is_sent
):
    run = train(f"recipe={recipe}", "rounds=1", f"data.val_share={share}")
    assert ["progress" in reply for _, _, reply in run.messages("train")] == [is_sent] * 3
