"""The Grafana dashboard's queries, with its variables filled in as Grafana would."""

import json

import requests

from tests.support import ROOT

DASHBOARD = json.loads((ROOT / "integrations/deploy/grafana/dashboard.json").read_text())
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"]}


def filled(text, variables):
    for name, value in variables.items():
        text = text.replace(name, value)
    assert "$" not in text
    return text


def answer(server, target, variables, start, end):
    """The series for one query of a panel, in a dashboard that shows `start` to `end`."""
    form = {"query": filled(target["expr"], variables)}
    if target["range"]:
        path = "/api/v1/query_range"
        form |= {"start": start, "end": end, "step": variables["$__interval"]}
    else:
        path = "/api/v1/query"
        form |= {"time": end}
    response = requests.post(server.url + path, form, timeout=150)
    assert response.ok, response.text
    return response.json()["data"]["result"]
