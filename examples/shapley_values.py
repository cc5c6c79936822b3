"""Why this row? The shap package on a raw frame with text and gaps."""

from importlib.resources import files

import numpy as np
import pandas as pd
import shap

import bnn_ppl as bnn

table = pd.read_csv(files("bnn_ppl.datasets") / "penguins.csv").drop(columns="split")
x, y = table.drop(columns="body_mass_g"), table["body_mass_g"]
x = x.mask(np.random.default_rng(0).random(x.shape) < 0.05)
regressor = bnn.BNNRegressor((), likelihood="normal", random_state=0).fit(x, y).compact()

# shap's maskers work on numbers, so they get each cell's row number and we look the cells up.
cells = pd.DataFrame({name: range(len(x)) for name in x})


def predict(rows: pd.DataFrame) -> np.ndarray:
    looked_up = {name: x[name].iloc[rows[name].astype(int)].array for name in x}
    return regressor.predict(pd.DataFrame(looked_up))


explanation = shap.explainers.Exact(predict, cells[::10])(cells[:1])
explanation.display_data = x[:1].to_numpy()  # so that shap's plots show the real values
print(pd.DataFrame({"value": x.iloc[0], "grams": explanation.values[0].round()}).fillna("missing"))
total = explanation.base_values[0] + explanation.values.sum()
assert np.isclose(total, regressor.predict(x[:1])[0])
