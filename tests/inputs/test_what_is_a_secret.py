"""Which files and which environment variables hold secrets."""

import json

import certifi
import pytest

from loopback import repl
from rlm_kernel import Scripted, rlm
from rlm_kernel.support.credentials import is_credentials_file
from rlm_kernel.support.masking import is_secret_variable

PRIVATE = "-----BEGIN PRIVATE KEY-----\n" + "QUJD" * 30 + "\n-----END PRIVATE KEY-----\n"
CERTIFICATE = PRIVATE.replace("PRIVATE KEY", "CERTIFICATE")
CREDENTIALS = r"""
.env .ENV .env.local .env.production app/.env keys.env .envrc id_rsa keys/id_ed25519 id_rsa.bak .netrc .pgpass
.npmrc .pypirc .git-credentials home/.aws/credentials .ssh/work .kube/config .docker/config.json secrets.yaml
.streamlit/secrets.toml credentials.json client_secret_12.json prod.tfvars store.p12 server.key tls.pem
/proc/self/environ C:\Users\ann\.aws\config .cache/huggingface/token
"""
HARMLESS = """
.env.example .env.sample .env.template example.env sample.env secrets.example.yaml id_rsa.pub .ssh/known_hosts
secrets.py credentials.py env.py environment.yml .env/lib/site.py .env/pyvenv.cfg .env/lib/pandas/data.csv
tokens.json tokenizer.json keys.csv docs/secrets.md .github/workflows/ci.yml .gitignore id_list.txt
"""


@pytest.mark.parametrize("name", CREDENTIALS.split())
def test_a_file_of_credentials_is_known_by_its_name(name):
    assert is_credentials_file(name)


@pytest.mark.parametrize("name", HARMLESS.split())
def test_templates_public_keys_and_code_are_no_credentials(name):
    assert not is_credentials_file(name)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("site.pem", CERTIFICATE, False),
        ("site.pem", CERTIFICATE + PRIVATE, True),
        ("talk.key", "PK\x03\x04slides", False),
        ("deploy", PRIVATE, True),
        ("shop-4f2a.json", json.dumps({"private_key": PRIVATE}), True),
        (".mcp.json", json.dumps({"env": {"GITHUB_TOKEN": "ghp_madeUp0123456789abcdef"}}), True),
        (".mcp.json", json.dumps({"env": {"GITHUB_TOKEN": "${GITHUB_TOKEN}"}}), False),
        ("orders.json", json.dumps(list(range(99))), False),
    ],
)
def test_where_the_name_cannot_tell_the_contents_do(tmp_path, name, text, expected):
    (tmp_path / name).write_text(text)
    assert is_credentials_file(tmp_path / name) is expected


def test_a_bundle_of_certificates_and_a_virtualenv_are_none_but_a_link_to_one_is(tmp_path):
    (tmp_path / ".env").mkdir()
    (tmp_path / "notes.txt").symlink_to("keys.env")
    assert not is_credentials_file(certifi.where())
    assert not is_credentials_file(tmp_path / ".env")
    assert is_credentials_file(tmp_path / "notes.txt")


@pytest.mark.parametrize(
    "line",
    [
        *(
            f"{name}=hunter2"
            for name in ("OPENAI_API_KEY", "SMTP_PASS", "PGPASSWORD", "MYSQL_PWD", "HF_TOKEN")
        ),
        *(
            f"{name}=x9"
            for name in ("AWS_SECRET_ACCESS_KEY", "STRIPE_KEY", "API_KEY_2", "db_password", "GH_PAT")
        ),
        "DATABASE_URL=postgres://app:pw@db/shop",
        "REDIS_URL=redis://:pw@cache",
        "FEED=https://example.org/feed?api_key=abc",
        "WAREHOUSE=Server=db;Uid=app;Pwd=abc;",
    ],
)
def test_a_variable_with_a_key_or_a_password_is_secret(line):
    assert is_secret_variable(*line.split("=", 1))


@pytest.mark.parametrize(
    "line",
    [
        *("PATH=/usr/bin:/bin", "PWD=/gone", "OLDPWD=/gone", "SSH_AUTH_SOCK=/gone", "XAUTHORITY=/gone"),
        *("TOKENIZERS_PARALLELISM=false", "MAX_TOKENS=100", "HF_HUB_DISABLE_IMPLICIT_TOKEN=1", "API_KEY="),
        *("DATABASE_URL=postgres://app@db:5432/shop", "SORT_KEY=account_number", "SSH_ASKPASS=ask"),
        *("GOOGLE_APPLICATION_CREDENTIALS=/", "PASSWORD_FILE=/gone", "PYTHON_KEYRING_BACKEND=null"),
    ],
)
def test_an_ordinary_variable_is_not(line):
    assert not is_secret_variable(*line.split("=", 1))


@pytest.mark.parametrize("name", ["API_KEY_2", "DB_PASS_PROD", "GITHUB_PAT"])
def test_a_secret_that_the_user_lets_code_read_is_masked(monkeypatch, name):
    monkeypatch.setenv(name, secret := f"made-up-{name}-0123456789")
    model = Scripted([repl(f"import os; print(os.environ[{name!r}]); RETURN(1)")])
    output = rlm.run("Go.", model=model, allow="secrets").iterations[0].cells[0].output
    assert "masked" in output and secret not in output
