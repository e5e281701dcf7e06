import json
import math
import random

import pytest

from mlmetrics import Point
from mlmetrics._formats.prometheus.timeline import Timeline


def send(timeline, points, *, resent=False, refused=False):
    columns = timeline.assign(points, resent=resent)
    timeline.commit(columns, resent=resent, refused=refused)
    return {column.name: list(column.times) for column in columns}


def reopened(timeline):
    return Timeline(json.loads(json.dumps(timeline.state())))


def at(*seconds):
    return [("loss", Point(1, 0.5, second)) for second in seconds]


def test_a_burst_goes_on_in_the_next_process():
    timeline = Timeline()
    assert send(timeline, at(100, 100, 100)) == {"loss": [100_000, 100_001, 100_002]}
    assert send(reopened(timeline), at(100, 101)) == {"loss": [100_003, 101_000]}


def test_a_clock_that_goes_back_or_is_no_time_keeps_the_order():
    times = send(Timeline(), at(100, 50, math.nan, math.inf, -1, 1e300))["loss"]
    assert times == list(range(100_000, 100_006))


def test_whole_milliseconds_stay_as_they_are():
    due = list(range(1_700_000_000_000, 1_700_000_010_000, 2))
    assert send(Timeline(), at(*(time / 1000 for time in due))) == {"loss": due}


def test_points_sent_again_with_no_gap_kept_for_them_collide_with_nothing():
    timeline = Timeline()
    send(timeline, at(100, 200))
    assert send(timeline, at(100, 100), resent=True) == {"loss": [200_001, 200_002]}


@pytest.mark.parametrize("seed", range(20))
def test_refused_points_get_the_same_times_however_often_they_are_refused(seed):
    draw, now = random.Random(seed), 100.0
    timeline, owed = Timeline(), []
    for _ in range(40):
        points = []
        for _ in range(draw.randint(1, 12)):
            now += draw.choice([0, 0, 0, 0.0004, 0.003, 0.05])
            points.append((draw.choice("ab"), Point(1, 0.5, now)))
        refused = draw.random() < 0.6
        times = send(timeline, points, refused=refused)
        owed += [(points, times)] * refused
    while owed:
        timeline, offered, owed = reopened(timeline), owed, []
        for points, times in offered:
            refused = draw.random() < 0.5
            assert send(timeline, points, resent=True, refused=refused) == times
            owed += [(points, times)] * refused
