"""The evidence behind predictions, as methods of the estimators."""


class EvidenceMixin:
    """Methods of every estimator."""


class IntervalMixin:
    """Methods of the regressor."""


class SetMixin:
    """Methods of the classifier."""
