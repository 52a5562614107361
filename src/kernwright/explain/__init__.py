"""Why a row got its prediction: the training rows behind it, and the columns."""
