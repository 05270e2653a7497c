"""Leaves one site to train."""

from fedwild.errors import InputError, suggest
from fedwild.messages.wire import pack_json, unpack_json
from fedwild.methods.local_only import LocalOnlyOptions
from fedwild.model_spec import ModelSpec
from strategies.contracts import Federation, Stage


class OneSite(Stage):
    """Sites that join later stand down too."""

    describes_sites = True

    def __init__(self, options: LocalOnlyOptions, seed: int) -> None:
        super().__init__()
        self._named, self._seed = options.site, seed

    def before_round(self, federation: Federation) -> None:
        names = [site.name for site in federation.members()]
        if "chosen" not in self.state:
            chosen = self._named or names[self._seed % len(names)]
            if chosen not in names:
                raise InputError(f"local_only.site: no site '{chosen}'. {suggest(chosen, names)}")
            self.state["chosen"] = pack_json(chosen)
        for site in federation.members():
            if site.name != unpack_json(self.state["chosen"]):
                federation.stand_down(site)


def stages(options: LocalOnlyOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [OneSite(options, seed)]
