import argparse
import json
import pprint

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from traindeck.core.redaction import HIDDEN, find_environment_secrets, hide_known_secrets, redact_output, redact_secrets


@pytest.mark.parametrize(
    "value",
    [
        *({name: "S3CR"} for name in ("api_key", "apiKey", "HF_TOKEN", "token", "db.password", "client_secret")),
        *({name: "S3CR"} for name in ("AWS_SECRET_ACCESS_KEY", "wandb-key", "db_pass", "PGPASSWORD", "api_key2")),
        *({name: "S3CR"} for name in ("HF_TOKEN_READ", "db_password_prod", "api_key_openai", "SECRET_KEY_BASE")),
        *({name: "S3CR"} for name in ("token_github", "tokenProd", "db_pass_replica", "db_pwd_replica", "key_wandb")),
        {"wandb": {"key": "S3CR"}},
        {"logger": {"comet": {"login": {"key": "S3CR"}}}},
        {"wandb": "Namespace(project='p', key='S3CR')"},
        {"vendor_key": "S3CRa81b72c63d54e45f"},
        {"api_key": "S3CR-long", "endpoint": "https://host/v1/S3CR-long/run"},
        {"a": [{"headers": {"Authorization": "Bearer S3CR"}}]},
        {"credentials": {"value": "S3CR"}},
        {"api_keys": ["S3CR", "S3CR"]},
        {"db": "postgres://u:S3CR@h/d"},
        {"db": "redis://:S3@CR@h"},
        {"url": "https://h/x?a=1&access_token=S3CR&b=2"},
        {"odbc": "Server=h;Pwd=S3CR;"},
        {"anything": "hf_S3CR" + "a" * 30},
        ["train.py", "--api-key", "S3CR", "--epochs", "3"],
        ["train.py", "--password=a b;S3CR"],
        ["train.py", "logger.token=S3CR"],
        ["train.py", '--config={"api_key": "a S3CR"}'],
        ["sh", "-c", "API_KEY=S3CR python train.py --token 'a S3CR'"],
    ],
)
def test_a_secret_is_hidden(value):
    secrets = set()
    stored = repr(redact_secrets(value, secrets))
    assert "S3" not in stored and "CR'" not in stored and HIDDEN in stored
    assert "S3" not in hide_known_secrets(repr(value), secrets)


@pytest.mark.parametrize(
    "value",
    [
        {"max_tokens": 512, "tokenizer": "bert", "pad_token": "x", "eos_token_id": 2, "token": "<s>", "author": "me"},
        {"token_pooling": "mean", "token_budget": 4096, "auth_method": "oauth", "api_key_env": "OPENAI_API_KEY"},
        {"sort": {"key": "loss"}, "wandb": {"project": "p", "sort_key": "loss"}, "model_key": "resnet50_imagenet1k_v2"},
        {"pw": 0.5, "pat": 5, "classes": {"pass": 1, "cookie": 2, "secret": 3}},
        ["train.py", "--pat", "5", "--pw=1e-3"],
        {"sort_key": "loss", "key_dim": 64, "use_auth_token": True, "api_key": None, "password_file": "/run/p"},
        {"url": "https://host:8080/a@b", "repo": "ssh://git@host/x", "model": "sk-learn-baseline-version-two"},
        ["train.py", "--max-tokens", "512", "--tokenizer=bert", "--use-auth-token", "--epochs", "3"],
    ],
)
def test_a_setting_that_only_looks_like_a_secret_is_kept(value):
    assert redact_secrets(value) == value


@given(st.lists(st.text("ab=:/@-'\" ") | st.sampled_from(["--token", "pwd=", "://"])).map("".join))
def test_a_text_changes_only_where_it_has_a_secret(text):
    secrets = set()
    assert redact_secrets(text, secrets) == text or secrets


def test_a_number_can_be_a_secret():
    assert redact_secrets({"password": 1234, "api_key": "12345678"}) == {"password": HIDDEN, "api_key": HIDDEN}


@pytest.mark.parametrize(
    "format_config",
    [
        repr,
        json.dumps,
        yaml.dump,
        lambda config: pprint.pformat(config, width=20),
        lambda c: str(argparse.Namespace(**c)),
    ],
)
def test_printed_config_is_redacted_without_known_secrets(format_config):
    config = {"HF_TOKEN_READ": "S3CR-one", "db_password_prod": "S3CR", "wandb": {"entity": "team", "key": "S3CR-two"}}
    redacted = redact_output(format_config(config | {"rate": 0.125}), ())
    assert "S3CR" not in redacted
    assert "team" in redacted
    assert "0.125" in redacted


def test_ordinary_output_is_unchanged():
    output = "epoch: 3 token: the\rtokens/s: 12345678.9 key: accuracy pass: 2 path=/data/train.csv patience=10\n"
    assert redact_output(output, ()) == output


def test_known_secret_is_hidden_when_escaped():
    secret = 'caf\u00e9\\"quote'
    assert "quote" not in hide_known_secrets(f"{[secret]} {json.dumps(secret)}", [secret])


def test_environment_paths_and_short_values_are_not_secrets():
    environment = {"HF_TOKEN": "swordfish", "PWD": "/home/user/project", "USE_AUTH": "yes", "LANG": "en_GB.UTF-8"}
    assert find_environment_secrets(environment) == {"swordfish"}
