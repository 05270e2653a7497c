"""Has the sites take their references for the finished model, and later asks for their alarms."""

from fedwild.messages.wire import Channel, scalars
from fedwild.methods.drift import STEP, DriftOptions
from fedwild.model_spec import ModelSpec
from strategies.contracts import Federation, Query, Release, Stage


def alarms_query(weights: Channel, **arguments: int) -> Query:
    """Return the request for a site's alarms about these weights."""
    each_test = scalars(input=0, concept=0)
    expect = {"drift_alarms": each_test, "drift_windows": each_test}
    return Query(STEP, expect, Query.to_all({"weights": weights}), arguments)


class References(Stage):
    """The sites share the rate of false alarms equally."""

    def release(self, federation: Federation, release: Release) -> None:
        sites = federation.full_model_members()
        federation.each(alarms_query(release.weights, sites=len(sites)), sites)


def stages(options: DriftOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [References()]
