"""Linear models for scikit-learn, which certify how far their fit is from the best."""

from jaxconvex.frontends.estimators.classifier import Classifier
from jaxconvex.frontends.estimators.regressor import Regressor

__all__ = ["Classifier", "Regressor"]
