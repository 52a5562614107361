"""The fitted model as plain records, and its ledger."""

from kernwright.model.fitted import Model, Training
from kernwright.model.held_out import Fold, HeldOut
from kernwright.model.machine import Calibration, Machine

__all__ = ["Calibration", "Fold", "HeldOut", "Machine", "Model", "Training"]
