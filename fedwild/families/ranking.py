"""What the options of the rank-based aggregators have in common."""

from fedwild.methods import MethodOptions, Trait


class RankingOptions(MethodOptions):
    """Ranks the sites' changes to each weight."""

    source = "Yin et al., Byzantine-Robust Distributed Learning, ICML 2018"
    # Before `dapperfl`, whose aggregation it replaces.
    order = 15

    def provides(self) -> set[Trait]:
        return {Trait.RANKS_UPDATES}

    def conflicts(self) -> dict[Trait, str]:
        return {
            Trait.MASKS_SUMS: "it must see each site's update",
            Trait.WEIGHS_SITES: "a rank ignores a site's weight",
        }
