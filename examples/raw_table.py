"""From a raw table to a verdict, explanations, and a small file that another process scores."""

import subprocess
import sys
from importlib.resources import files

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import bnn_ppl as bnn

table = pd.read_csv(files("bnn_ppl.datasets") / "penguins.csv").drop(columns="split")
x, y = table.drop(columns="sex"), table["sex"]
x = x.mask(np.random.default_rng(0).random(x.shape) < 0.05)  # one value in twenty goes missing

classifier = bnn.BNNClassifier(pool=False, random_state=0).fit(x, y)
print(classifier.convergence_report())
print(classifier.feature_relevance().round(3))

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
bnn.plots.relevance(classifier, ax=left)
bnn.plots.effect(classifier, x, "body_mass_g", ax=right)
figure.savefig("explained.png", dpi=90)

small = classifier.compact()
print(f"The compact copy adds an error of {small.compaction_error_:.4f}")
bnn.save(small, "penguins.nc")
x[:3].to_csv("new.csv", index=False)
scoring = """
import bnn_ppl as bnn, pandas as pd
print(bnn.load("penguins.nc").predict_proba(pd.read_csv("new.csv")).round(3))
"""
print(subprocess.check_output([sys.executable, "-c", scoring], text=True))
