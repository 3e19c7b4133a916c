"""Ships the top-level configs/ folder inside the package. Everything else is in pyproject.toml."""

from setuptools import find_namespace_packages, find_packages, setup

configs = ["sgg_plugins.configs", *(f"sgg_plugins.configs.{name}" for name in find_namespace_packages("configs"))]
setup(
    packages=[*find_packages(include=["sgg_plugins*"]), *configs],
    package_dir={"sgg_plugins.configs": "configs"},
    package_data={"": ["*.yaml", "*.html", "py.typed"]},
)
