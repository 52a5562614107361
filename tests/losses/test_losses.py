import numpy as np
import pytest
import torch
from sklearn.metrics import mean_pinball_loss, mean_tweedie_deviance
from statsmodels.duration.hazard_regression import PHReg

from kernwright.kernels import Data
from kernwright.losses import Cox, LogLoss, Quantile, SquaredError, Tweedie

rng = np.random.default_rng(0)
RAW = torch.tensor(rng.normal(size=(60, 1)))
AMOUNTS = torch.tensor(rng.gamma(2, size=(60, 1)))
SURVIVAL = torch.tensor(np.c_[rng.integers(1, 9, 60), rng.random(60) < 0.7].astype(float))  # Many ties.
ONES = torch.ones(60, dtype=torch.float64)


@pytest.mark.parametrize("power", [1, 1.3, 2])
def test_deviance_is_scikit_learns(power):
    expected = mean_tweedie_deviance(AMOUNTS, RAW.exp(), power=power)
    assert Tweedie(power).error(RAW, AMOUNTS, ONES) == pytest.approx(expected)


def test_pinball_loss_is_scikit_learns():
    expected = mean_pinball_loss(AMOUNTS, RAW, alpha=0.8)
    assert Quantile(0.8, 1.0).error(RAW, AMOUNTS, ONES) == pytest.approx(expected)


def test_partial_likelihood_handles_ties_as_efron_does():
    theirs = PHReg(SURVIVAL[:, 0].numpy(), RAW.numpy(), SURVIVAL[:, 1].numpy(), ties="efron")
    assert float(Cox().pointwise(RAW, SURVIVAL).sum()) == pytest.approx(-theirs.loglike(np.ones(1)))


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (SquaredError(torch.tensor([2.0])), AMOUNTS),
        (LogLoss(), torch.eye(3, dtype=torch.float64)[torch.arange(60) % 3]),
        (Tweedie(1), AMOUNTS),
        (Tweedie(1.5), AMOUNTS),
        (Tweedie(2), AMOUNTS),
        (Quantile(0.2, 1e-3), AMOUNTS),
        (Cox(), SURVIVAL),
    ],
)
def test_gradient_is_the_derivative_of_the_loss(loss, y):
    raw = (RAW * torch.arange(1, 4) if isinstance(loss, LogLoss) else RAW).clone().requires_grad_()
    loss.pointwise(raw, y).sum().backward()
    torch.testing.assert_close(loss.gradient(raw.detach(), y), raw.grad)


def test_concordance_counts_the_pairs_that_can_be_ordered():
    y = torch.tensor([[1.0, 1], [2, 0], [2, 1], [3, 1]], dtype=torch.float64)
    raw = torch.tensor([[3.0], [2], [2], [4]], dtype=torch.float64)
    # The first row wins two of its three pairs; the third ties with the censored row and loses to the last.
    assert Cox().score(raw, raw, Data(raw, y, ()))[0] == pytest.approx(2.5 / 5)
