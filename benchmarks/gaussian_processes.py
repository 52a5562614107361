"""The Gaussian processes that a careful user would fit: BoTorch's default, and scikit-learn's Matérn."""

import warnings

import numpy as np
import pandas as pd
import torch
from botorch.acquisition.logei import qLogNoisyExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf_discrete
from gpytorch.mlls import ExactMarginalLogLikelihood
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

warnings.simplefilter("ignore")


def standardized(X: pd.DataFrame) -> np.ndarray:
    """Indicators for the categories, dates as numbers, and gaps at the mean."""
    X = X.apply(lambda it: it.astype("int64") if it.dtype.kind == "M" else it)
    numbers = pd.get_dummies(X).astype(float)
    return ((numbers - numbers.mean()) / numbers.std()).fillna(0).to_numpy()


def unit_cube(x: np.ndarray) -> torch.Tensor:
    return torch.from_numpy((x - x.min(0)) / np.ptp(x, axis=0).clip(1e-12))


def _botorch(x: torch.Tensor, y: np.ndarray) -> SingleTaskGP:
    model = SingleTaskGP(x, torch.from_numpy(y)[:, None])
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return model


def botorch_normal(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the standard deviation of an observation at the rows of `x` past those that `y` labels."""
    cube = unit_cube(x)
    found = _botorch(cube[: len(y)], y).posterior(cube[len(y) :], observation_noise=True)
    return found.mean[:, 0].detach().numpy(), found.variance[:, 0].sqrt().detach().numpy()


def sklearn_normal(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same from a Matérn kernel with a length for each column, and learned noise."""
    lengths = np.full(x.shape[1], x.shape[1] ** 0.5)
    kernel = ConstantKernel() * Matern(lengths, (0.1, 1e3), nu=2.5) + WhiteKernel(0.1, (1e-5, 10))
    model = GaussianProcessRegressor(kernel, normalize_y=True).fit(x[: len(y)], y)
    return model.predict(x[len(y) :], return_std=True)


def botorch_batch(cube: torch.Tensor, done: np.ndarray, y: np.ndarray, size: int) -> np.ndarray:
    """The positions of the next rows by qLogNEI, BoTorch's recommended method, chosen one after another."""
    free = np.setdiff1d(np.arange(len(cube)), done)
    worth = qLogNoisyExpectedImprovement(_botorch(cube[done], y), cube[done])
    chosen, _ = optimize_acqf_discrete(worth, size, cube[free])
    return free[torch.cdist(chosen, cube[free]).argmin(1).numpy()]
