"""`BNNClassifier`: an `MLP` and `sample` behind scikit-learn's interface."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import pandas as pd
from numpyro.infer import NUTS
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from bnn_ppl._checks import one_of, seed_number, whole_number
from bnn_ppl.diagnostics.report import convergence_report
from bnn_ppl.diagnostics.verdict import ConvergenceReport, ConvergenceWarning
from bnn_ppl.estimator.table import Encoding, as_table, encode_labels, warn_if_misaligned
from bnn_ppl.kernels.metropolis import RandomWalkMetropolis
from bnn_ppl.kernels.tempering import ParallelTempering
from bnn_ppl.models.mlp import MLP
from bnn_ppl.models.network import Activation
from bnn_ppl.prediction import predict, predict_proba, predictive_uncertainty
from bnn_ppl.results.groups import from_groups, to_groups
from bnn_ppl.results.metadata import get_model
from bnn_ppl.sampling.sample import sample

_KERNELS: dict[str, Any] = {
    "tempering": ParallelTempering,
    "nuts": lambda model: NUTS(model, target_accept_prob=0.9, max_tree_depth=7),
    "metropolis": RandomWalkMetropolis,
}


class BNNClassifier(ClassifierMixin, BaseEstimator):
    """A Bayesian neural network classifier for tables.

    Numeric and boolean columns are standardized, and text and categorical columns are one-hot
    encoded, as learned from the training rows. What cannot be read safely is refused.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int
        Units per hidden layer. An empty tuple gives Bayesian logistic regression.
    activation, prior_variance, fan_in, hierarchical
        As for `MLP`.
    sampler : {"tempering", "nuts", "metropolis"}
        `ParallelTempering`, NumPyro's NUTS or `RandomWalkMetropolis`, each tuned in warm-up.
        Only tempering crosses between distant modes and gives the evidence.
    num_warmup, num_samples, max_samples, num_chains, thinning, log_likelihood, progress_bar
        As for `sample`.
    random_state : int, RandomState or None
        The seed. None gives a new one at every fit.

    Attributes
    ----------
    classes_ : ndarray
        The labels, in the order of the columns of `predict_proba`.
    model_ : MLP
        The network, whose inputs are the encoded columns.
    idata_ : ArviZ data
        The draws, with the encoded columns' names as the ``feature`` coordinate.
    n_features_in_, feature_names_in_
        The columns seen in `fit`.
    """

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (8,),
        *,
        activation: Activation | Sequence[Activation] = "relu",
        prior_variance: float | Sequence[float] = 1.0,
        fan_in: bool = True,
        hierarchical: bool = True,
        sampler: str = "tempering",
        num_warmup: int = 300,
        num_samples: int | None = None,
        max_samples: int = 3000,
        num_chains: int = 4,
        thinning: int = 1,
        log_likelihood: bool = False,
        progress_bar: bool = False,
        random_state: Any = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.prior_variance = prior_variance
        self.fan_in = fan_in
        self.hierarchical = hierarchical
        self.sampler = sampler
        self.num_warmup = num_warmup
        self.num_samples = num_samples
        self.max_samples = max_samples
        self.num_chains = num_chains
        self.thinning = thinning
        self.log_likelihood = log_likelihood
        self.progress_bar = progress_bar
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Encode the table and sample the posterior. A failed fit leaves an earlier one intact.

        Parameters
        ----------
        X : data frame or array shaped (rows, columns)
            Numeric, boolean, text or categorical columns, with no missing values.
        y : array
            Labels of any type.

        Returns
        -------
        BNNClassifier
            This estimator.

        Warns
        -----
        ConvergenceWarning
            If the chains have not converged.
        """
        one_of("sampler", self.sampler, _KERNELS)
        table = as_table(X)
        classes, labels = encode_labels(y, len(table))
        warn_if_misaligned(X, y)
        encoding = Encoding.fit(table, named=hasattr(X, "columns"))
        features = encoding.transform(table)
        model = self._network(features.shape[1], len(classes))
        names = "num_warmup num_samples max_samples num_chains thinning log_likelihood progress_bar"
        settings = {name: getattr(self, name) for name in names.split()}
        kernel = _KERNELS[self.sampler](model)
        idata = sample(kernel, features, labels, seed=self._seed(), **settings)
        validate_data(self, X, skip_check_array=True)
        self.classes_, self.model_, self._encoding = classes, model, encoding
        self.idata_ = _named(idata, encoding.feature_names(), classes)
        # With an open-ended length, sample has made this check already.
        if self.num_samples is not None and not (report := self.convergence_report()).converged:
            warnings.warn(report.warning, ConvergenceWarning, stacklevel=2)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give the posterior predictive probabilities.

        Parameters
        ----------
        X : data frame or array
            Rows with the columns and units that `fit` was given.

        Returns
        -------
        ndarray
            Shaped (rows, classes), in the order of ``classes_``.
        """
        features = self._encode(X)
        return predict_proba(self.model_, self.idata_, features)

    def predict(self, X: Any) -> np.ndarray:
        """Give the most probable label of each row.

        Parameters
        ----------
        X : data frame or array
            As for `predict_proba`.

        Returns
        -------
        ndarray
            Values from ``classes_``.
        """
        features = self._encode(X)
        return self.classes_[predict(self.model_, self.idata_, features)]

    def predictive_uncertainty(self, X: Any, *, prob: float = 0.9) -> Any:
        """Give each row's credible intervals, entropy and mutual information.

        Parameters
        ----------
        X : data frame or array
            As for `predict_proba`.
        prob : float
            The mass of the intervals.

        Returns
        -------
        xarray.Dataset
            As from `bnn_ppl.predictive_uncertainty`, labelled by ``classes_`` and a frame's
            index. Its ``to_dataframe()`` is a table.
        """
        features = self._encode(X)
        result = predictive_uncertainty(
            self.model_, self.idata_, features, prob=prob, class_names=self.classes_
        )
        if isinstance(X, pd.DataFrame):
            result = result.assign_coords(row=X.index.to_flat_index().to_numpy())
        return result

    def convergence_report(self) -> ConvergenceReport:
        """Check whether the fit can be trusted.

        Returns
        -------
        ConvergenceReport
            As from `bnn_ppl.convergence_report`.
        """
        check_is_fitted(self)
        return convergence_report(self.idata_, model=self.model_)

    def _network(self, inputs: int, classes: int) -> MLP:
        sizes = np.ravel(np.array(self.hidden_layer_sizes, object))
        hidden = [whole_number("hidden_layer_sizes", size) for size in sizes]
        return MLP(
            [inputs, *hidden, 1 if classes == 2 else classes],
            self.activation,
            self.prior_variance,
            fan_in=self.fan_in,
            hierarchical=self.hierarchical,
        )

    def _seed(self) -> int:
        if self.random_state is None or isinstance(self.random_state, np.random.RandomState):
            return int(check_random_state(self.random_state).randint(2**31 - 1))
        return seed_number(self.random_state, "random_state")

    def _encode(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        table = as_table(X)
        if hasattr(X, "columns"):
            self._encoding.require_columns(table)
        validate_data(self, X, skip_check_array=True, reset=False)
        return self._encoding.transform(table)

    def _stored_state(self) -> dict[str, Any]:
        """Give what `save` stores beside the draws."""
        check_is_fitted(self)
        if not all(isinstance(name, str) for name in self.model_.activation):
            raise ValueError(
                "obj has a callable activation, which cannot be stored without pickle. Fit with "
                "a named activation, or save the draws alone: save(obj.idata_, path)."
            )
        params = self.get_params()
        if not isinstance(params["activation"], str):
            params["activation"] = self.model_.activation
        if isinstance(self.random_state, np.random.RandomState):
            params["random_state"] = None
        classes = self.classes_.astype(str) if self.classes_.dtype.kind in "mM" else self.classes_
        return {
            "params": params,
            "classes": classes.tolist(),
            "classes_dtype": self.classes_.dtype.str,
            "encoding": asdict(self._encoding),
            "has_feature_names": hasattr(self, "feature_names_in_"),
        }

    @classmethod
    def _from_stored_state(cls, state: dict[str, Any], idata: Any) -> Self:
        params: dict[str, Any] = state["params"]
        self = cls().set_params(
            **{k: tuple(v) if type(v) is list else v for k, v in params.items()}
        )
        self.classes_ = np.array(state["classes"], dtype=state["classes_dtype"])
        self.model_, self.idata_ = get_model(idata), idata
        self._encoding = Encoding(**state["encoding"])
        self.n_features_in_ = len(self._encoding.categories)
        if state["has_feature_names"]:
            self.feature_names_in_ = np.array(self._encoding.names, dtype=object)
        return self


def _named(idata: Any, features: list[str], classes: np.ndarray) -> Any:
    """Put the names of the columns and classes on the dimensions of the draws."""
    coords = {"feature": features, "output": [str(c) for c in classes[int(len(classes) == 2) :]]}
    groups = {
        name: data.assign_coords(
            {dim: values for dim, values in coords.items() if dim in data.dims}
        )
        for name, data in to_groups(idata).items()
    }
    return from_groups(groups)
