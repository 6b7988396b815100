"""Task-specific feature modulation (Li, Wang and Hu 2021).

The differences between a task's prototypes say which channels, and which positions of each
prototype, tell its classes apart. Maps are [..., h, w, C], so a 1×1 convolution is a linear layer.
"""

from itertools import pairwise

from torch import Tensor, nn

from fsl.models.precision import widen

_HIDDEN, _SQUEEZED = 128, 32


class LastAxisNorm(nn.BatchNorm1d):
    """Batch norm of the last axis, with statistics over all the others."""

    def forward(self, values: Tensor) -> Tensor:
        return super().forward(values.flatten(0, -2)).view(values.shape)


def _layers(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs, bias=False), LastAxisNorm(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class Modulation(nn.Module):
    """With `concatenated_way`, the paper's form, which is tied to the number and order of classes.

    `kernel` is that of the channel branch's convolution.
    """

    def __init__(
        self, channels: int, spatial: bool, channel: bool, concatenated_way: int | None, kernel: int
    ) -> None:
        super().__init__()
        self.concatenates = concatenated_way is not None
        self.project, *rest = _layers(channels, _HIDDEN, _HIDDEN, _HIDDEN)
        self.contrast = nn.Sequential(*rest)
        self.spatial = self.channel = None
        if spatial:
            self.spatial = nn.Sequential(
                *_layers(_HIDDEN, _HIDDEN, _HIDDEN), nn.Linear(_HIDDEN, 1, bias=False)
            )
        if channel:
            inputs = _HIDDEN * (concatenated_way or 1)
            self.channel = nn.Sequential(
                nn.Conv2d(inputs, _HIDDEN, kernel, padding=kernel // 2, bias=False),
                nn.BatchNorm2d(_HIDDEN),
                nn.ReLU(),
                nn.AdaptiveAvgPool2d(1),
                nn.Flatten(),
                nn.Linear(_HIDDEN, _SQUEEZED, bias=False),
                nn.ReLU(),
                nn.Linear(_SQUEEZED, channels, bias=False),
            )

    def forward(self, prototypes: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """For [B, N, h, w, C], the gains of positions, [B, N, h, w, 1], and of channels."""
        # The first layer is linear, so it comes before the subtraction: N maps and not N².
        projected = self.project(prototypes)
        contrasts = self.contrast(projected[:, None] - projected[:, :, None]).mean(2)
        of_positions = of_channels = None
        if self.spatial:
            of_positions = 1.5 + 0.5 * widen(self.spatial(contrasts)).tanh()
        if self.channel:
            joined = contrasts.movedim(1, 3).flatten(3) if self.concatenates else contrasts.mean(1)
            logits = widen(self.channel(joined.permute(0, 3, 1, 2)))
            of_channels = 1 + logits.sigmoid()[:, None, None, None]
        return of_positions, of_channels
