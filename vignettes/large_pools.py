# %% [markdown]
# # Pools larger than memory
#
# The labels fit in a notebook, but the unlabeled rows are a large file or live on a cluster. Do
# they have to be loaded? No: they are read once, block by block, and only sums are kept.
#
# A small file of diamonds stands in for the large one.

# %%
import tempfile
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
import pyarrow.parquet as pq
from distributed import Client

import ssdist

df = ssdist.datasets.diamonds(n_labeled=500)
labeled, pool = df.dropna(), df[df["price"].isna()].drop(columns="price")
directory = tempfile.TemporaryDirectory()
csv, parquet = Path(directory.name, "pool.csv"), Path(directory.name, "pool.parquet")
pool.to_csv(csv, index=False)
pool.to_parquet(parquet, index=False, row_group_size=10_000)
formula = "price ~ carat + cut + color + clarity"

# %% [markdown]
# ## Streams
#
# `unlabeled=` takes any iterable of frames or Arrow batches. A stream is used up by one call, so
# open it again for the next. Long passes show a progress bar, and an error names its block.

# %%
results = {"in memory": ssdist.fit(formula, labeled, unlabeled=pool)}
with pd.read_csv(csv, chunksize=10_000) as chunks:
    results["CSV"] = ssdist.fit(formula, labeled, unlabeled=chunks)
with pq.ParquetFile(parquet) as file:
    results["Parquet"] = ssdist.fit(formula, labeled, unlabeled=file.iter_batches())

# %% [markdown]
# ## Dask
#
# With the `dask` extra, the workers reduce their own partitions. The work goes to the current
# client, so for a cluster write `Client("tcp://scheduler-address:8786")`. The workers need ssdist,
# and any package that your learner or formula uses. Dask's dashboard shows the progress.

# %%
with Client(processes=False, dashboard_address=None):
    partitions = dd.read_parquet(parquet, split_row_groups=True)
    results["Dask"] = ssdist.fit(formula, labeled, unlabeled=partitions)
directory.cleanup()

# %% [markdown]
# Streams give the frame's numbers. Dask assigns rows to folds by partition, which moves the
# estimate by a small part of its standard error.

# %%
for source, res in results.items():
    print(f"{source:10} mean {float(res.mean()):.1f}, std err {res.mean().bse.iloc[0]:.1f}")
