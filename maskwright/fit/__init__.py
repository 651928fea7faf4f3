"""From labels and raw text to the best model that some minutes buy. It only calls the stages."""

from maskwright.fit.pipeline import COMMAND, fit
from maskwright.fit.settings import FitSettings

__all__ = ["COMMAND", "FitSettings", "fit"]
