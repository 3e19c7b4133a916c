"""Every setting, declared once as a dataclass field. Its config key, its checks and run identity follow from that."""

from sgg_plugins.settings.declaring import Role, section, setting

__all__ = ["Role", "section", "setting"]
