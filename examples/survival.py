"""From a raw table of a trial to survival curves, whose hazards are not proportional."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import bnn_ppl as bnn

# A simulated trial: surgery is risky at first and better later. Some ages are missing.
rng, rows = np.random.default_rng(0), 400
age, arm = rng.normal(60, 10, rows).round(), rng.choice(["drug", "surgery"], rows)
shape = np.where(arm == "surgery", 0.6, 2.0)
months = 40 * (rng.exponential(size=rows) * np.exp((60 - age) / 25)) ** (1 / shape)
followed = rng.uniform(20, 100, rows)
patients = pd.DataFrame({"age": np.where(rng.random(rows) < 0.05, np.nan, age), "arm": arm})
outcomes = pd.DataFrame({"time": np.minimum(months, followed).round(1), "event": months < followed})

model = bnn.BNNSurvival(pool=False, random_state=0).fit(patients, outcomes)
print(f"Concordance {model.score(patients, outcomes):.2f}")
print("Alive at 12 and 60 months:", model.predict_survival(patients[:2], [12, 60]).round(2))

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
bnn.plots.survival(model, patients, outcomes, by="arm", ax=left).set_xlabel("months")
bnn.plots.effect(model, patients, "age", ax=right).set_ylabel(f"months lived of {model.horizon_:g}")
figure.savefig("survival.png", dpi=90)
