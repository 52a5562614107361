"""The fitted model as plain records, and its ledger."""

from kernwright.model.fitted import Fold, HeldOut, Machine, Model, Training

__all__ = ["Fold", "HeldOut", "Machine", "Model", "Training"]
