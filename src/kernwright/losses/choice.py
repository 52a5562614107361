# MOVED
from kernwright.losses import loss_for as loss_for
from kernwright.losses import with_loss as with_loss
