"""The scikit-learn estimator. Nothing else in the package imports scikit-learn."""

try:
    import pandas  # noqa: F401
    import sklearn  # noqa: F401
except ImportError as error:
    raise ImportError(
        "BNNClassifier needs scikit-learn and pandas. Install them: pip install scikit-learn pandas"
    ) from error

from bnn_ppl.estimator.classifier import BNNClassifier

__all__ = ["BNNClassifier"]
