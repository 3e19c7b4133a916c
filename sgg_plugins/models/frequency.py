"""The frequency baseline (Zellers et al., CVPR 2018)."""

from sgg_plugins.models.classify import FrequencyBias, given_logits
from sgg_plugins.models.interface import Objects, Output, RelationModel, Targets, Task


class Frequency(RelationModel):
    """Predicts each pair's predicate from its two classes alone. It has nothing to train."""

    uses_pixels = False

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.freq_bias = FrequencyBias(task, trainable=False)

    def forward(self, objects: Objects, targets: Targets | None = None) -> Output:
        object_logits = given_logits(objects.class_probs)
        return Output(object_logits, self.freq_bias(object_logits, objects, targets), {})
