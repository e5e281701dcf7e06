import logging
import math
import subprocess
from pathlib import Path

import pytest
import requests
import trustme
import yaml

import mlmetrics
from mlmetrics._util.plain import public_fields
from mlmetrics.sinks import Http, Pushgateway
from tests.support import until
from tests.support.faults import Proxy
from tests.support.servers import Gateway, binary

ODD = ["a/b", "a b", "q\"u'o", "new\nline\r", "..", "损失 ü 🙂", "back\\slash\\n", "%2F+=", "{x},"]


def facts(view):
    """Comparable even with NaN in them."""
    public = {name: getattr(view, name) for name in public_fields(view) if name != "attempts"}
    public["metrics"] = {name: repr(vars(summary)) for name, summary in view.metrics.items()}
    public["provenance"] = (view.provenance or {}).get("git.commit")  # The rest stays local.
    return public


def test_the_gateway_and_the_journal_agree_on_everything(gateway):
    params = {"lr": 1e-5, "layers": [1, 2], "name": "1", "on": True, "none": None}
    with mlmetrics.init(pushgateway=gateway.url, params=params, labels={"team": "a"}) as run:
        run.flush()
        for step in range(1, 1001):
            run.log_many({"loss": 1e9 if step == 500 else 1 / step, "tiny": 5e-324}, step)
        for value in (1.0, math.inf, -math.inf, math.nan):
            run.log("wild", value, 2**53)
        run.log_many({"nan": math.nan, "up": math.inf, "down": -math.inf}, -3)
        run.stop("enough")
    there, here = (mlmetrics.read(place).run(run.run_id) for place in (gateway.url, None))
    assert facts(there) == facts(here)
    assert (there.metrics["loss"].max, there.metrics["loss"].max_step) == (1e9, 500)
    assert math.isnan(there.metrics["wild"].last) and there.metrics["wild"].max == 1
    assert (there.state, there.stop_reason, there.params) == ("stopped", "enough", params)


def test_odd_text_comes_back_exactly(gateway):
    for text in ODD:
        arguments = {"params": {text: text}, "labels": {"note": text}, "pushgateway": gateway.url}
        with mlmetrics.init(text, text, **arguments):
            mlmetrics.log(text, 1.0)
    found = [
        (view.job, view.run_id, list(view.metrics), view.params, view.labels)
        for view in mlmetrics.read(gateway.url).runs()
    ]
    assert found == [(text, text, [text], {text: text}, {"note": text}) for text in ODD]


def test_long_params_are_cut_in_labels_only(gateway):
    params = {"text": "x" * 5000, "list": list(range(5000))}
    mlmetrics.init(params=params, pushgateway=gateway.url).finish()
    assert mlmetrics.read().runs()[0].params == params
    cut = mlmetrics.read(gateway.url).runs()[0].params
    assert (cut["text"], cut["list"][:6]) == ("x" * 1023 + "…", "[0, 1,")


def test_twenty_runs_sharing_a_sink_never_overwrite_one_another(gateway):
    sink = Pushgateway(gateway.url)
    runs = [mlmetrics.Run("sweep", sinks=[sink], labels={f"l{n}": "x"}) for n in range(20)]
    for number, run in enumerate(runs):
        run.log("m", number)
    assert all([run.finish() for run in runs])  # noqa: C419
    assert [v.metrics["m"].last for v in mlmetrics.read(gateway.url).runs()] == list(range(20))


def test_the_exposition_passes_promtool_and_does_not_grow_with_steps(gateway):
    sizes = []
    with Proxy(gateway.url) as proxy, mlmetrics.init(pushgateway=proxy.url, params={"a": 1}) as run:
        for _ in range(2):
            for _ in range(100):
                run.log_many(dict.fromkeys(ODD, 1.0))
            run.flush()
            sizes.append(proxy.seen[-1].body.count(b"\n"))
    command = [binary("promtool"), "check", "metrics"]
    result = subprocess.run(command, input=proxy.seen[-1].body, capture_output=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, b"")
    assert sizes[0] == sizes[1]
    assert {request.method for request in proxy.seen} == {"PUT"}
    assert len({request.client for request in proxy.seen}) == 1


def test_the_first_push_is_at_once_and_later_ones_need_no_flush(gateway):
    reader = mlmetrics.read(gateway.url)
    mlmetrics.init(run_id="slow", sinks=[Pushgateway(gateway.url, interval=3000)])
    assert until(reader.runs)[0].state == "running"
    mlmetrics.init(run_id="quick", sinks=[Pushgateway(gateway.url, interval=0.05)]).flush()
    mlmetrics.log("m", 1.0)
    until(lambda: reader.run("quick").metrics)


def test_code_adds_to_the_operators_sinks(gateway, tmp_path, monkeypatch):
    monkeypatch.setenv("MLMETRICS_SINKS", f" pushgateway={gateway.url}/ ,")
    monkeypatch.setenv("MLMETRICS_PUSHGATEWAY", gateway.address)
    with Gateway(tmp_path / "second") as second:
        with mlmetrics.init(pushgateway=second.url) as run:
            pass
        assert [len(mlmetrics.read(g.url).runs()) for g in (gateway, second)] == [1, 1]
    assert len(run.stats().sinks) == 2


PASSWORD, BCRYPT = "p@ss wörd", "$2b$04$WUbPxaOz4HRp1b9Pcuc29efvvtZ.g0h55jVf8EB.Qu.29LBE1Unyq"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A gateway under a path prefix that wants TLS, a client certificate and a password."""
    home, authority = tmp_path_factory.mktemp("guarded"), trustme.CA()
    authority.cert_pem.write_to_path(home / "ca.pem")
    for name in ("server", "client"):
        issued = authority.issue_cert("127.0.0.1")
        issued.private_key_and_cert_chain_pem.write_to_path(home / f"{name}.pem")
    tls = {"cert_file": "server.pem", "key_file": "server.pem", "client_ca_file": "ca.pem"}
    tls["client_auth_type"] = "RequireAndVerifyClientCert"
    config = {"tls_server_config": tls, "basic_auth_users": {"me": BCRYPT}}
    (home / "web.yml").write_text(yaml.safe_dump(config))
    with Gateway(home, "--web.config.file=web.yml", "--web.route-prefix=/push") as server:
        yield f"https://{server.address}/push", home / "ca.pem", home / "client.pem"


@pytest.mark.parametrize("way", ["argument", "variable", "url"])
def test_tls_a_client_certificate_a_password_and_a_prefix(guarded, way, monkeypatch):
    url, ca, client = guarded
    http = (
        Http(auth=("me", PASSWORD), ca_bundle=ca, client_cert=client) if way == "argument" else None
    )
    given = {"CA_BUNDLE": ca, "CLIENT_CERT": f"{client},{client}"}
    if way == "variable":
        given |= {"USERNAME": "me", "PASSWORD": PASSWORD + "\n"}
    if way == "url":
        url = url.replace("://", f"://me:{requests.utils.quote(PASSWORD)}@")
    for name, value in given.items() if way != "argument" else ():
        monkeypatch.setenv(f"MLMETRICS_PUSHGATEWAY_{name}", str(value))
    assert mlmetrics.init(run_id=way, sinks=[Pushgateway(url, http=http)]).finish()
    assert mlmetrics.read(url, http=http).run(way).state == "finished"


@pytest.mark.parametrize(("left_out", "cause"), [("auth", "401"), ("ca_bundle", "certificate")])
def test_what_is_missing_is_explained(guarded, left_out, cause, warnings_):
    url, ca, client = guarded
    given = {"auth": ("me", PASSWORD), "ca_bundle": ca, "client_cert": client, left_out: None}
    run = mlmetrics.init(sinks=[Pushgateway(url, http=Http(**given))])
    assert cause in until(warnings_)[0]
    assert not run.finish(timeout=0.2)


@pytest.mark.parametrize("way", ["argument", "variable"])
def test_a_token_and_headers_are_sent(gateway, way, monkeypatch):
    Path("netrc").write_text("machine 127.0.0.1 login other password other")
    monkeypatch.setenv("NETRC", "netrc")
    monkeypatch.setenv("MLMETRICS_PUSHGATEWAY_TOKEN", "t0ken\n" if way == "variable" else "beaten")
    monkeypatch.setenv("MLMETRICS_PUSHGATEWAY_HEADERS", "X-Org=a b, X-More: 1=2")
    http = Http(token="t0ken", headers={"X-Org": "a b"}) if way == "argument" else None
    with Proxy(gateway.url) as proxy:
        assert mlmetrics.init(sinks=[Pushgateway(proxy.url, http=http)]).finish()
    sent = [proxy.seen[-1].headers[name] for name in ("Authorization", "X-Org", "X-More")]
    assert sent == ["Bearer t0ken", "a b", "1=2"]


def test_credentials_appear_nowhere(gateway, caplog):
    caplog.set_level(logging.DEBUG, "mlmetrics")
    http = Http(token="sesame-token", headers={"X-Key": "sesame-header"})
    with Proxy(gateway.url) as proxy:
        proxy.fault = 403, {}, "bad: sesame-token sesame-header"
        sink = Pushgateway(proxy.url.replace("://", "://me:sesame-password@"), http=http)
        run = mlmetrics.init(sinks=[sink, "pushgateway=me:sesame@127.0.0.1:1/?key=sesame"])
        until(lambda: all(stats.last_error for stats in run.stats().sinks))
        run.finish(timeout=0.2)
    shown = [caplog.text, repr(http), repr(sink), repr(run), repr(run.stats())]
    for mistake in (
        lambda: Http(token="sesame with spaces"),
        lambda: Http(headers={"X-Key": "sesame\r\n"}),
        lambda: Http(auth="me:sesame"),
        lambda: Pushgateway("http://me:sesame/x@127.0.0.1:1"),
        lambda: mlmetrics.init(sinks=["http://me:sesame@127.0.0.1:1"]),
    ):
        with pytest.raises((TypeError, ValueError)) as caught:
            mistake()
        shown.append(str(caught.value))
    shown += [path.read_text("latin-1") for path in Path(".mlmetrics").rglob("*") if path.is_file()]
    assert "HTTP 403: bad: *** ***" in caplog.text
    assert not [text for text in shown if "sesame" in text]
