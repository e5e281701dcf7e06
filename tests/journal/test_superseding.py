"""Which rows of a block a resume supersedes."""

from itertools import product

from mlmetrics._journal.state import rows_up_to


def test_the_rows_up_to_a_step_are_kept_in_whatever_order_steps_come():
    for steps, limit in product(product(range(3), repeat=5), range(-1, 3)):
        kept = rows_up_to(limit, steps) or (lambda rows: rows)
        for rows in (range(5), range(1, 5, 2), [0, 1, 4]):
            assert list(kept(rows)) == [row for row in rows if steps[row] <= limit]
