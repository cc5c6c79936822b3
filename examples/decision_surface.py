"""A classifier's scores, calibration and uncertainty over the plane of two columns."""

from importlib.resources import files

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.metrics import accuracy_score, log_loss
from sklearn.model_selection import train_test_split

import bnn_ppl as bnn

table = pd.read_csv(files("bnn_ppl.datasets") / "penguins.csv")
columns = table[["bill_length_mm", "bill_depth_mm", "species"]]
x, x_test, y, y_test = train_test_split(columns, table["sex"], random_state=0)

bnn.save(bnn.BNNClassifier(pool=False, random_state=0).fit(x, y), "penguins.nc")
classifier = bnn.load("penguins.nc")
print(classifier.convergence_report())
print(classifier.predictive_uncertainty(x_test[:2]).to_dataframe().round(3))
probs = classifier.predict_proba(x_test)
accuracy = accuracy_score(y_test, classifier.predict(x_test))
print(f"Test log-loss {log_loss(y_test, probs):.3f}, accuracy {accuracy:.1%}")

figure, axes = plt.subplots(1, 3, figsize=(14, 4), layout="constrained")
bnn.plots.decision_surface(classifier, x=x, y=y, axes=axes[:2])
bnn.plots.reliability(probs, y_test, class_names=classifier.classes_, num_bins=5, ax=axes[2])
figure.savefig("uncertainty.png", dpi=90)
