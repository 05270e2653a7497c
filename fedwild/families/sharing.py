"""What the options of methods that pass statistics between sites have in common."""

from pydantic import Field

from fedwild.methods import MethodOptions, Trait


class SketchOptions(MethodOptions):
    """Compares sites by the kernel mean embeddings of their unit-length latents."""

    frequencies: int = Field(default=512, ge=1, description="Random features in a sketch.")
    bandwidth: float = Field(
        default=1.0, gt=0, description="The h of the kernel exp(−‖x − y‖²/h), on unit latents."
    )


class RelayOptions(MethodOptions):
    """Has the server hand one site's averages to other sites."""

    def conflicts(self) -> dict[Trait, str]:
        return {
            Trait.MASKS_SUMS: "it shows each site's own statistics to the server and other sites",
            Trait.TRAINS_PRIVATELY: "it gives other sites statistics that no DP covers",
        }
