import importlib
import re
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics._util import redaction
from mlmetrics._util.redaction import without_secret_arguments, without_secrets
from mlmetrics.compat import wandb


@pytest.mark.parametrize(
    "text",
    [
        "login failed: password=@ for user me",
        "bad config {'api_key': '@', 'lr': 0.1}",
        '{"hf_token":"@","lr":1}',
        'Client(token="@", retries=3)',
        "os.environ['WANDB_API_KEY'] = '@'",
        "Authorization: @\nHost: x",
        "401 for header Bearer @ at x",
        "GET https://host/a?access_token=@&page=2",
        "GET https://host/a?X-Amz-Signature=@&page=2",
        "Server=db;Password=@;User=me",
        "Command 'train --api-key @ --lr 1' failed",
        "Command '['train', '--api-key', '@', '--lr', '1']' failed",
        "secret: @.",
        "headers [('X-Api-Key', '@'), ('Accept', 'text')]",
        r'{"spec": "{\"token\": \"@\", \"lr\": 1}"}',
        r'"{\"a\": \"{\\\"secret\\\": \\\"@\\\"}\"}"',
        "Command '['curl', '-sS', '-u', 'me:@', 'x']' failed",
        "docker login -u me -p @ registry",
        "mysql -h db -p@ features",
        "POST https://discordapp.com/api/webhooks/@ failed",
    ],
)
def test_a_named_secret_goes_and_the_rest_stays(text):
    cleaned = without_secrets(text.replace("@", "hunter2"))
    assert cleaned.rstrip(".") == text.replace("@", "[redacted]").rstrip(".")


@pytest.mark.parametrize(
    "text",
    [
        "password='two words hunter2'",
        "password=a,b&hunter2",
        "Authorization: Basic hunter2==",
        "auth=('me', 'hunter2')",
        "postgres://me:hunter2@db/x",
        "Incorrect API key provided: sk-proj-" + "hunter2" * 4,
        "ghp_" + "hunter2" * 5,
        "me:hunter2@unix(/run/db)/x",
        "me:hunter2@db.lab:5432/x",
        "https://" + "hunter2" * 4 + "@git.lab/x.git",
        "wandb login --relogin " + "hunter2" * 5,
        "-----BEGIN EC PRIVATE KEY-----\nDEK-Info: DES\n\nhunter2\n-----END EC PRIVATE KEY-----",
        "-----BEGIN RSA PRIVATE KEY-----\nhunter2\n",
        "password=" + "x" * 500 + "hunter2",
        "token=" + "x" * 500 + "hunter2",
    ],
    ids=lambda text: text[:30],
)
def test_no_part_of_a_secret_is_left(text):
    assert "hunter2" not in without_secrets(text)


@pytest.mark.parametrize(
    "text",
    [
        "max_tokens=512, train_tokens=10B, pad_token='<pad>', use_auth_token=True",
        "KeyError: 'token'",
        "Missing key(s) in state_dict: 'fc.weight'",
        "CUDA out of memory. Tried to allocate 2.00 GiB",
        "the bearer of bad news at http://host:80/a@v1",
        "--tokenizer gpt2 --password-file /run/db --task-name sk-learn",
        "wasbs://raw@acct.blob.core.windows.net/x ssh://git@host/x https://me@host/x?to=a@b",
        "docker://ubuntu:22.04@sha256:1234 ubuntu:22.04@sha256:1234 metric:recall@10",
        "sk-learn-gradient-boosting-v2 hf_AutoModelForImageClassification",
        "docker run -u 1000:1000 -p 80:80 image",
    ],
)
def test_ordinary_text_is_unchanged(text):
    assert without_secrets(text) == text


@pytest.mark.parametrize(
    "command",
    [
        "--token @ --lr 1",
        "--hf-token=@",
        "-password @",
        "+wandb.api_key=@ ++db.password=@ lr=1",
        "--opts DB.PASSWORD @ SOLVER.LR 1",
        "--use_auth_token --max_tokens 5 --class_token cls data",
        "--use_auth_token True",
    ],
)
def test_options_lose_their_secret_values(command):
    given = [word.replace("@", "two words") for word in command.split()]
    assert list(without_secret_arguments(given)) == command.replace("@", "[redacted]").split()


@pytest.mark.parametrize(
    "unit",
    [
        "a://",
        "a://b:",
        "tokens=",
        "token=1 ",
        "key='",
        "eyJ",
        "-",
        "A",
        "password=,",
        ",",
        "curl ",
        "a:",
        'token=\\"',
    ],
)
def test_a_long_repetitive_text_is_cleaned_to_its_end(unit):
    # At this length, a pattern that takes quadratic time would not finish.
    text = "pwd=" + unit * (300_000 // len(unit)) + "\n'\n sk-" + "hunter2" * 4
    assert "hunter2" not in without_secrets(text) + without_secrets(text[4:])


def test_no_pattern_looks_ahead_without_bound():
    # Such a look at each character of a long value takes quadratic time.
    parser = getattr(re, "_parser", None) or importlib.import_module("sre_parse")

    def widths(node):
        if isinstance(node, tuple) and str(node[0]) in ("ASSERT", "ASSERT_NOT"):
            yield node[1][1].getwidth()[1]
        elif isinstance(node, tuple | list | parser.SubPattern):
            for child in node:
                yield from widths(child)

    patterns = [each for each in vars(redaction).values() if isinstance(each, re.Pattern)]
    assert 0 < max(widths([parser.parse(each.pattern) for each in patterns])) < 100
    assert without_secrets("pwd=" + "," * 300_000 + "hunter2") == "pwd=[redacted]"


def test_a_secret_variable_is_in_no_stop_reason_tag_or_warning(monkeypatch, warnings_):
    monkeypatch.setenv("MY_SERVICE_TOKEN", secret := "Zq8xT2vLw9KpAAbb77")
    with wandb.init(id="a", notes=secret) as run:
        run.tags += (f"by {secret}",)
        mlmetrics.log("loss", secret.encode())
        mlmetrics.log("loss", 1, step=secret)
        mlmetrics.current_run().stop(f"401 for {secret}")
    assert mlmetrics.read().run("a").stop_reason == "401 for [redacted]"
    assert "[redacted]" in str(warnings_()) and secret not in str(warnings_())
    stored = [path.read_bytes() for path in Path(".mlmetrics").rglob("*") if path.is_file()]
    assert not any(secret.encode() in content for content in stored)
