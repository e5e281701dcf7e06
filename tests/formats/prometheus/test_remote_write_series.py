"""Series that are encoded together are the same bytes as each alone."""

import pytest

from mlmetrics._formats.prometheus.remote_write import series


@pytest.mark.parametrize(
    "times",
    [[[5, 9]] * 3, [[5, 9], [5, 9], [5, 8]], [[5, 9], [5], [9, 5, 9]], [[5, 9, 300], [5]], []],
)
def test_each_series_has_its_own_times_whether_or_not_others_share_them(times):
    names = [bytes([number]) for number in range(len(times))]
    alone = [series(own, [len(own)], ([n], own)) for n, own in zip(names, times, strict=True)]
    every = [time for own in times for time in own]
    assert series(every, list(map(len, times)), (names, every)) == b"".join(alone)
