"""FOOGD's score model in closed form: a mixture of Gaussians, from sums that add up across sites.

It starts with round Gaussians at the class means. A correction then widens them along a few
directions. If each image is denoised by its own Gaussian, the expected denoising loss depends only
on the scatter about the centres, and is least for that scatter's principal directions and
variances. So one sum gives the model that training on the pooled latents would reach.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedwild.messages.wire import Channel

# Each centre and direction leans towards the images that it was fitted to. With this many images
# for each, the score hardly tells them from fresh ones.
IMAGES_PER_CENTRE = 30
IMAGES_PER_DIRECTION = 200
SMALLEST_CENTRE = 20
"""Images. A rarer class shares the nearest centre, however many images the others have."""
MOST_DIRECTIONS = 32
REACH = 1.25
"""In typical distances from the latents' mean. Chosen on classes left out of training sets."""


def solve_mixture(sums: Channel, sigma: float) -> Channel:
    """Return the model with as many directions as its images allow, from summed `feature_sums`."""
    images, size = round(float(sums["counts"].sum())), len(sums["outer"])
    members = _shared_centres(sums, max(1, images // IMAGES_PER_CENTRE))
    centres, mixing = _class_means(sums, members)
    variances, axes = torch.linalg.eigh((sums["outer"] - centres.T @ mixing @ centres) / images)
    variances, axes = variances.flip(0).clamp_min(0), axes.flip(1).T
    spare = max(0, images - IMAGES_PER_CENTRE * len(centres))
    directions = min(spare // IMAGES_PER_DIRECTION, MOST_DIRECTIONS, size // 2)
    model = {
        "centres": centres,
        "axes": axes[:directions],
        "variances": variances[:directions],
        "total_variance": variances.sum(),
        "shares": members @ sums["counts"] / images,
        "sigma": torch.tensor(sigma),
    }
    return {name: each.float().contiguous() for name, each in model.items()}


def corrections(model: Channel) -> list[Channel]:
    """Return the model with none of its directions, then with one, and so on."""
    return [
        model | {name: model[name][:count].clone() for name in ("axes", "variances")}
        for count in range(len(model["axes"]) + 1)
    ]


def stopped(model: Channel, held_out_losses: Tensor) -> Channel:
    """Return the correction with the least loss. Without held-out images, that is none."""
    return corrections(model)[int(held_out_losses.argmin())]


def _class_means(sums: Channel, members: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean of each row's classes together, and the normal equations' matrix."""
    mixing = members @ sums["mixing"] @ members.T
    middle = sums["sums"].sum(dim=0) / sums["counts"].sum()
    offsets = members @ (sums["sums"] - sums["counts"][:, None] * middle)
    return middle + torch.linalg.pinv(mixing, atol=1e-6, hermitian=True) @ offsets, mixing


def _shared_centres(sums: Channel, most: int) -> Tensor:
    """Return a row of classes for each centre. The smallest joins its nearest while it must."""
    members = torch.eye(len(sums["counts"]), dtype=torch.float64)[sums["counts"] > 0.5]
    means, counts = _class_means(sums, members)[0], (members @ sums["counts"]).round()
    while len(counts) > most or (len(counts) > 1 and counts.min() < SMALLEST_CENTRE):
        small = int(counts.argmin())
        others = torch.arange(len(counts)) != small
        near = int((means - means[small]).norm(dim=1).where(others, torch.inf).argmin())
        counts[near] += counts[small]
        members[near] += members[small]
        means[near] = means[near].lerp(means[small], counts[small] / counts[near])
        members, means, counts = members[others], means[others], counts[others]
    return members


class ScoreMixture(nn.Module):
    """The score of equally likely Gaussians with one covariance, blurred by noise of `sigma`."""

    def __init__(self, model: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.sigma = float(model["sigma"])
        (directions, size), variances = model["axes"].shape, model["variances"]
        rest = float(model["total_variance"] - variances.sum()) / (size - directions)
        self._width = (rest + self.sigma**2) ** 0.5
        # A row of zeros changes nothing, and spares ONNX an empty matrix.
        self.axes = nn.Buffer(functional.pad(model["axes"], (0, 0, 0, 1)))
        shrinking = 1 - self._width / (variances + self.sigma**2).sqrt()
        self.shrinking = nn.Buffer(functional.pad(shrinking, (0, 1)))
        self.centres = nn.Buffer(model["centres"])
        self.middle = nn.Buffer(model["shares"] @ model["centres"])
        within = (variances / (variances + self.sigma**2) ** 2).sum()
        within += (size - directions) * rest / self._width**4
        between = model["shares"] @ self._lengths(self.centres - self.middle) ** 2
        # A lone centre is the middle, and nothing is strange for lying near it.
        self._reach = REACH * float(within + between) ** 0.5 * (len(self.centres) > 1)

    def forward(self, points: Tensor) -> Tensor:
        points, centres = self._whitened(points), self._whitened(self.centres)
        return self._whitened(_closeness(points, centres).softmax(dim=1) @ centres - points)

    def score_norm(self, points: Tensor) -> Tensor:
        """Return the score's length, after points near the latents' mean are moved outwards.

        An image that shows no class lies amid them all, and so not far from any.
        """
        offsets = points - self.middle
        stretch = (self._reach / self._lengths(offsets).clamp_min(1e-6)).clamp_min(1)
        norm: Tensor = self.forward(self.middle + offsets * stretch[:, None]).norm(dim=1)
        return norm

    def log_distance(self, points: Tensor) -> Tensor:
        """Return the log of the least squared Mahalanobis distance to a centre, per dimension."""
        points, centres = self._whitened(points), self._whitened(self.centres)
        offsets = points - centres[_closeness(points, centres).argmax(dim=1)]
        return offsets.square().mean(dim=1).clamp_min(1e-6).log()

    def is_of_known_kind(self, points: Tensor) -> Tensor:
        """Say of strange points which are a known kind of image in a new look.

        A pretrained encoder puts unrelated images at right angles. So an image of another kind is
        nearer to the origin than to any centre, and one from another site is not. A strange point
        amid the centres has the usual look, and none of the classes.
        """
        has_new_look = self._lengths(points - self.middle) > self._reach
        return has_new_look & (_closeness(points, self.centres).amax(dim=1) > 0)

    def _lengths(self, offsets: Tensor) -> Tensor:
        """Return the length of one Gaussian's score at these offsets from its centre."""
        lengths: Tensor = self._whitened(self._whitened(offsets)).norm(dim=1)
        return lengths

    def _whitened(self, points: Tensor) -> Tensor:
        return (points - (points @ self.axes.T * self.shrinking) @ self.axes) / self._width


def _closeness(points: Tensor, centres: Tensor) -> Tensor:
    """Return half of how much less each squared distance to a centre is than that to the origin."""
    return points @ centres.T - centres.square().sum(dim=1) / 2
