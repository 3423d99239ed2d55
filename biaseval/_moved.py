"""Keeps released import paths working after their modules have moved."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

# Each of these modules' public names is now exported by its parent package.
MOVED = {
    "biaseval.datasets": ("reading", "records"),
    "biaseval.reports": ("html", "trend"),
    "biaseval.runs": ("comparison", "gates"),
}


def keep_old_paths(package_name: str) -> None:
    """Make each old module an alias for its package's exports. Call it last in `__init__`."""
    package = sys.modules[package_name]
    for name in MOVED[package_name]:
        alias = module_from_spec(ModuleSpec(f"{package_name}.{name}", loader=None))
        vars(alias).update({public: getattr(package, public) for public in package.__all__})
        sys.modules[alias.__name__] = vars(package)[name] = alias
