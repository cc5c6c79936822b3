"""The public prediction functions. Each takes any NumPyro model called as ``model(x, y=None)``."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bnn_ppl.data.frames import match_columns, row_index
from bnn_ppl.prediction import summaries
from bnn_ppl.prediction.binding import bind
from bnn_ppl.results.metadata import read_metadata
from bnn_ppl.runtime.checks import number_between


def predict_proba(
    model: Callable,
    posterior: Any,
    x: Any,
    *,
    site: str | None = None,
    model_kwargs: Mapping[str, Any] | None = None,
) -> np.ndarray:
    """Average the class probabilities over the draws.

    Parameters
    ----------
    model : callable
        The model that was fitted: an `MLP`, or any NumPyro model called as ``model(x, y=None)``.
    posterior : ArviZ data or dict
        Its draws: from `sample`, ``mcmc.get_samples()``, `sgd_ensemble` or ``model.sample_prior``.
    x : array, data frame or dict of arrays
        New rows on the first axis, scaled as the training rows were. If the fit had a data frame,
        a frame's columns are matched by name.
    site : str, optional
        The observed site to predict, if the model has several.
    model_kwargs : dict, optional
        The model's other arguments. A result remembers those that were numbers or text.

    Returns
    -------
    ndarray
        Shaped (rows, classes), with two columns for a binary model.

    Examples
    --------
    >>> bnn.predict_proba(model, idata, data.x_test).shape
    (110, 3)
    """
    predictor, draws = bind(model, posterior, x, site, model_kwargs)
    if predictor.outcome.num_classes is None:
        raise ValueError(
            f"model's site {predictor.site!r} is neither Bernoulli nor Categorical, so it has no "
            "class probabilities. Use predict or predictive_uncertainty."
        )
    return summaries.mean_probabilities(predictor, draws)


def predict(
    model: Callable,
    posterior: Any,
    x: Any,
    *,
    site: str | None = None,
    model_kwargs: Mapping[str, Any] | None = None,
) -> np.ndarray:
    """Predict each row's class, or the predictive mean of a real target or a count.

    A Bernoulli model gives class 1 from 0.5 upward, and a Categorical one the most probable class.

    Parameters
    ----------
    model, posterior, x, site, model_kwargs
        As for `predict_proba`.

    Returns
    -------
    ndarray
        Labels 0..K-1, or means, shaped as `y` is.

    Examples
    --------
    >>> bnn.predict(model, idata, data.x_test).shape
    (110,)
    """
    return summaries.point_prediction(*bind(model, posterior, x, site, model_kwargs))


def log_predictive_density(
    model: Callable,
    posterior: Any,
    x: Any,
    y: Any,
    *,
    site: str | None = None,
    model_kwargs: Mapping[str, Any] | None = None,
) -> np.ndarray:
    """Score each row by the logarithm of its mean density over the draws.

    Parameters
    ----------
    model, posterior, x, site, model_kwargs
        As for `predict_proba`.
    y : array
        The rows' labels or targets.

    Returns
    -------
    ndarray
        One value a row. Minus their mean is the log-loss.

    Examples
    --------
    >>> loss = -bnn.log_predictive_density(model, idata, data.x_test, data.y_test).mean()
    """
    predictor, draws = bind(model, posterior, x, site, model_kwargs)
    y = match_columns(y, read_metadata(posterior).get("columns", {}).get("y"), "y")
    return summaries.mean_log_density(predictor, draws, y)


def predictive_uncertainty(
    model: Callable,
    posterior: Any,
    x: Any,
    *,
    prob: float = 0.9,
    class_names: Any = None,
    site: str | None = None,
    model_kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """Describe how sure each prediction is, and why.

    Parameters
    ----------
    model, posterior, x, site, model_kwargs
        As for `predict_proba`.
    prob : float
        The mass of the equal-tailed intervals.
    class_names : sequence, optional
        Labels for the ``class`` dimension, which otherwise counts from 0.

    Returns
    -------
    xarray.Dataset
        For classes: ``probability`` with its interval ``lower`` and ``upper``; and in nats
        ``entropy``, the sum of ``aleatoric`` (the mean entropy of the draws) and ``epistemic``
        (the mutual information of the label and the weights). For other targets: ``mean``; the
        interval of a new observation, ``lower`` and ``upper``; that of the mean, ``mean_lower``
        and ``mean_upper``; and ``variance``, the sum of ``aleatoric`` and ``epistemic``.

    Examples
    --------
    >>> entropy = bnn.predictive_uncertainty(model, idata, data.x_test)["entropy"]
    """
    tail = (1 - number_between("prob", prob, 0, 1)) / 2
    predictor, draws = bind(model, posterior, x, site, model_kwargs)
    count = predictor.outcome.num_classes
    if count is None:
        if class_names is not None:
            raise ValueError("class_names was given, but model predicts no classes. Leave it out.")
        summary = summaries.target_uncertainty(predictor, draws, tail)
        return summaries.labelled(summary, prob, row_index(x))
    classes = np.arange(count) if class_names is None else np.asarray(class_names)
    if classes.shape != (count,):
        raise ValueError(
            f"class_names has shape {classes.shape}. Give {count} names, one per class."
        )
    summary = summaries.class_uncertainty(predictor, draws, tail)
    return summaries.labelled(summary, prob, row_index(x), classes)
