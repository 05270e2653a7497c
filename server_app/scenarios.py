"""What a reader must know of a run with personal models, clusters, stages or adaptation."""

from collections import defaultdict
from collections.abc import Iterator

from fedwild.config.schema import Config, Trait
from fedwild.data.listing import some_of
from fedwild.runs.summary import Summary

MOST_SITES_NAMED = 8


def scenario_findings(config: Config) -> dict[str, list[str]]:
    """Return the summary's names of the methods that stand between the shared model and a score."""
    traits = {"personalised_by": Trait.PERSONALISES, "adapted_by": Trait.ADAPTS}
    return {key: names for key, trait in traits.items() if (names := config.providers(trait))}


def scenario_remarks(summary: Summary) -> Iterator[str]:
    """Yield sentences for the terminal and the report alike."""
    if methods := summary.get("personalised_by"):
        yield (
            f"Training sites are scored on their own models ({', '.join(methods)}), each of which "
            "is in personal/ in its site's state folder. The run itself holds the shared model."
        )
    if methods := summary.get("adapted_by"):
        yield f"Each site adapted the model to its test images, without labels ({methods[0]})."
    if clusters := summary.get("clusters"):
        groups = defaultdict(list)
        for site, cluster in sorted(clusters.items(), key=lambda item: item[::-1]):
            groups[cluster].append(site)
        listed = (f"{name}: {some_of(sites, MOST_SITES_NAMED)}" for name, sites in groups.items())
        yield f"Clusters, whose models are in the run's models/: {' | '.join(listed)}."
    if (forgetting := summary.get("continual", {}).get("forgetting")) is not None:
        change = f"{'gained' if forgetting < 0 else 'lost'} {100 * abs(forgetting):.1f} points"
        yield f"By the end, earlier stages' classes had {change} on average."
