# %% [markdown]
# # Regression and conformal p-values
#
# ## Coefficients
#
# By what percentage does a diamond's price rise with its weight? We want the slope that the
# regression would have if all 53,940 stones were priced, and we have 500 prices.
#
# Here the formula defines what is estimated. Whatever else predicts the response goes in
# `auxiliary`, where it sharpens the estimate without changing its meaning.

# %%
import numpy as np

import ssdist

df = ssdist.datasets.diamonds(n_labeled=500)
full_data = ssdist.datasets.diamonds(n_labeled=None)
grades = "cut + color + clarity"
print(ssdist.regress("log(price) ~ log(carat)", df, auxiliary=grades).summary())
print(
    "With every price:", np.polyfit(np.log(full_data["carat"]), np.log(full_data["price"]), 1)[::-1]
)

# %% [markdown]
# The standard errors are robust, so the straight line need not be the truth. Logistic, Poisson
# and quantile regression are families.

# %%
upper = ssdist.regress("log(price) ~ log(carat)", df, auxiliary=grades, family="quantile", q=0.9)
print(upper.summary_frame().round(3).T)

# %% [markdown]
# Your own loss, or estimating function, gives a value for each row. This is Huber's.


# %%
def compute_huber_loss(beta, X, y):
    absolute_error = np.abs(y - X @ beta)
    return np.where(absolute_error < 0.3, absolute_error**2 / 2, 0.3 * (absolute_error - 0.15))


print(
    ssdist.regress("log(price) ~ log(carat)", df, auxiliary=grades, loss=compute_huber_loss).params
)

# %% [markdown]
# ## Conformal inference
#
# The dealer prices stones by a rule of thumb. How far off can it be, and is a given invoice
# suspicious? The rule was not fitted to the labeled rows, so they can calibrate it. On the right
# of the formula goes whatever predicts the size of its error.

# %%
df["rule"] = 5000 * df["carat"] ** 1.7
calibrated = ssdist.conformal("price ~ rule + color + clarity", df, prediction="rule")
print(calibrated.summary())

# %% [markdown]
# Each interval below holds a new stone's price 90% of the time, on average over all stones. It
# is not tailored to a stone's weight.

# %%
print(calibrated.predict({"rule": [4000.0, 9000.0]}, alpha=0.1).round())

# %% [markdown]
# A p-value is the probability that an ordinary stone misses the rule by at least that much.

# %%
print(calibrated.pvalues([500, 3000, 9000]).round(3))
