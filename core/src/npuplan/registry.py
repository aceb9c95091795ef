"""The registry of plugins."""

from npuplan.plugins.blame import Blame
from npuplan.plugins.model_family import ModelFamily
from npuplan.plugins.registry import Plugin, Registry, default_registry, soc_key

__all__ = ["Blame", "ModelFamily", "Plugin", "Registry", "default_registry", "soc_key"]
