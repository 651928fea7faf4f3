"""Exports a model as a SavedModel or as ONNX."""

from finetune.export.command import COMMAND, ExportSettings, export

__all__ = ["COMMAND", "ExportSettings", "export"]
