"""A backend supplies a model and its data. The engine that trains and tests them is shared."""

from yacs.config import CfgNode

from sgg_plugins.backends.base import Backend


def open_backend(cfg: CfgNode) -> Backend:
    if cfg.BACKEND == "host":
        from sgg_plugins.backends.host.backend import HostBackend

        return HostBackend(cfg)
    from sgg_plugins.backends.builtin.backend import BuiltinBackend

    return BuiltinBackend(cfg)
