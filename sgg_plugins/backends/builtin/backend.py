"""BACKEND builtin."""

from sgg_plugins.backends.base import Backend
from sgg_plugins.backends.builtin.model import BuiltinModel
from sgg_plugins.backends.builtin.samples import Preparer
from sgg_plugins.data.statistics import Statistics


class BuiltinBackend(Backend):
    def preparer(self, training: bool) -> Preparer:
        return Preparer(self.cfg, training)

    def build_model(self, statistics: Statistics, pretrained: bool) -> BuiltinModel:
        return BuiltinModel(self.cfg, statistics, pretrained)
