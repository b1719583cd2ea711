"""Checks the statistics in report.json against SciPy's, on seeded random studies.

scipy_test.py LOCKSTEP SCRATCH_FOLDER
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

lockstep, folder = sys.argv[1], Path(sys.argv[2])
random = np.random.default_rng(0)
EPOCHS, VARIANTS = 7, 3
ALPHA = 0.05 / (2 * (VARIANTS - 1))


def check(verdict, first, own, paired, margin, to_share):
    def test(shift=0, **options):
        if paired:
            return stats.ttest_rel(own - shift, first, **options)
        return stats.ttest_ind(own - shift, first, equal_var=False, **options)

    equivalence = max(test(margin[0], alternative="greater").pvalue, test(margin[1], alternative="less").pvalue)
    interval = test().confidence_interval(1 - (2 * ALPHA if equivalence < ALPHA else ALPHA))
    assert_allclose(verdict["test"]["p_value"], test().pvalue, rtol=1e-7)
    assert_allclose(verdict["test"]["equivalence_p_value"], equivalence, rtol=1e-7)
    assert_allclose(verdict["test"]["interval"], to_share(np.array(interval)), rtol=1e-7)
    different = "better" if own.mean() < first.mean() else "worse"
    expected = "equivalent" if equivalence < ALPHA else different if test().pvalue < ALPHA else "can't tell"
    assert verdict["outcome"] == expected
    return expected


def check_study(seeds, paired):
    shape = (VARIANTS, seeds, EPOCHS)
    loss = random.normal(random.normal(1, 0.02, (VARIANTS, 1, 1)), 0.01, shape)
    seconds = random.lognormal(random.normal(0, 0.1, (VARIANTS, 1, 1)), 0.05, shape)
    rows = [
        f"v{v},{s if paired else 100 * v + s},{e + 1},{loss[v, s, e]},{seconds[v, s, e]}"
        for v, s, e in np.ndindex(shape)
    ]
    (folder / "log.csv").write_text("\n".join(["variant,seed,epoch,loss,epoch_seconds", *rows]))
    subprocess.run([lockstep, "compare", folder / "log.csv", f"--out={folder}"], check=True, capture_output=True)
    variants = json.loads((folder / "report.json").read_text())["variants"]

    early, time = loss[:, :, :5].mean(2), np.log(seconds.mean(2))
    size = early[0].mean()
    for v in range(1, VARIANTS):
        band = stats.t.interval(0.95, seeds - 1, loss[v].mean(0), stats.sem(loss[v]))
        assert_allclose(variants[v]["loss_interval"], np.transpose(band), rtol=1e-9)
        verdict = variants[v]["verdict"]
        yield check(verdict["convergence"], early[0], early[v], paired, [-0.02 * size, 0.02 * size], lambda x: x / size)
        yield check(verdict["time"], time[0], time[v], paired, np.log([0.95, 1.05]), np.expm1)


outcomes = [found for seeds in [2, 3, 5, 10, 30] for paired in [True, False] for found in check_study(seeds, paired)]
assert len(set(outcomes)) == 4, outcomes
print(f"{len(outcomes)} verdicts match SciPy's.")
