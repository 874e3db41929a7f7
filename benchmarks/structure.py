"""Run every acceptance case of streamproj.structure on 100 seeds. Fail if under 95% of one pass."""

import sys

import click
from joblib import Parallel, delayed
from tabulate import tabulate

from benchmarks.structure_cases import CASES


def table_row(case, outcomes):
    passed, n_queries, errors, misses = zip(*outcomes, strict=True)
    return {
        "Case": case.name,
        "Passes": f"{sum(passed)}/{len(passed)}",
        "Most queries": f"{max(n_queries):,}",
        "Budget": f"{case.budget:,}" if case.budget else "",
        "Worst relative error": f"{max(errors):.2g}" if case.budget else "",
        "Worst direction error": "" if None in misses else f"{max(misses):.2g}",
    }


@click.command(help=__doc__)
@click.option("--seeds", default=100, type=click.IntRange(1), show_default=True)
def main(seeds):
    with Parallel(n_jobs=-1) as parallel:
        results = [parallel(map(delayed(case.run), range(seeds))) for case in CASES]
    rows = list(map(table_row, CASES, results))
    print(tabulate(rows, "keys", "github", disable_numparse=True))
    sys.exit(any(sum(one.passed for one in outcomes) < 0.95 * seeds for outcomes in results))


if __name__ == "__main__":
    main()
