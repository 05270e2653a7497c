"""A simulation's privacy noise is secret, and repeatable at its own sites."""

from fedwild.privacy.noise import kept_secret


def test_a_simulations_noise_comes_from_a_secret_in_the_sites_state(train, monkeypatch, tmp_path):

    def counts(state, *overrides):
        run = train("recipe=private", "rounds=1", f"sites.state={tmp_path / state}", *overrides)
        return [float(reply["count"]["images"]) for _, _, reply in run.messages("enrol")]

    monkeypatch.setattr("client_app.site.kept_secret", kept_secret)
    first = counts("one")
    assert counts("one") == first
    assert not set(first) & set(counts("another"))
    # Two releases under one draw would give away their exact difference.
    assert not set(first) & set(counts("one", "train.lr=0.4"))
    assert (tmp_path / "one/rust-0/noise.key").stat().st_mode & 0o777 == 0o600
